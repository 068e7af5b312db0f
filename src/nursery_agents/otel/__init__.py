"""OpenTelemetry spans for each agent, model call and tool call, by the GenAI conventions."""

from functools import partial
from typing import TYPE_CHECKING

from .._util.errors import require_switch

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "uninstrument"]


def instrument(
    tracer_provider: "TracerProvider | None" = None, *, capture_content: bool = False
) -> None:
    """Trace each child that this process spawns from now on, under the span that is current there.

    A second call takes the place of the first.

    Args:
        tracer_provider: Default: OpenTelemetry's global provider, which may be set later.
        capture_content: Also record prompts, answers, the arguments and output of tools, and the
            text of errors. Secrets are masked in them, as in the store.

    Raises:
        ImportError: The extra `otel` is not installed.
    """
    require_switch("capture_content", capture_content)
    try:
        from opentelemetry import trace
    except ImportError as error:
        raise ImportError(
            "tracing needs OpenTelemetry: pip install 'nursery-agents[otel]'"
        ) from error
    from .._child.observers import set_observer_factory
    from ._child_spans import ChildSpans

    if not isinstance(tracer_provider, trace.TracerProvider | None):
        raise TypeError(f"tracer_provider must be a TracerProvider, not {tracer_provider!r}")
    tracer = trace.get_tracer("nursery_agents", tracer_provider=tracer_provider)
    set_observer_factory(partial(ChildSpans, tracer, capture_content))


def uninstrument() -> None:
    """Trace no more children. The children that are under way still end their spans."""
    from .._child.observers import set_observer_factory

    set_observer_factory(None)
