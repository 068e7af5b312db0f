"""A span whose failures, such as those of a processor or an exporter, stay out of the child."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from opentelemetry import context, trace

from .._util.logging import LOG
from .._util.text import escape_surrogates

Value: TypeAlias = str | int | float | tuple[str, ...]
Attributes: TypeAlias = Mapping[str, Value | None]  # An attribute that is None is left out.

_logged_failures: set[type[Exception]] = set()


@contextmanager
def failures_logged() -> Iterator[None]:
    """Swallow an error of tracing, and log the first of each class. Its text may quote a span."""
    try:
        yield
    except Exception as error:
        if type(error) not in _logged_failures:
            _logged_failures.add(type(error))
            LOG.warning("tracing has raised %s, so spans may be missing", type(error).__name__)


class Span:
    """A started span. All times are in seconds since the epoch.

    Attributes:
        context: The context in which this span is current. If the span could not be started, its
            parent is current there.
    """

    def __init__(
        self,
        tracer: trace.Tracer,
        parent: context.Context,
        operation: str,
        subject: str | None,
        at: float,
        attributes: Attributes,
    ) -> None:
        self.context = parent
        self._span: trace.Span = trace.INVALID_SPAN
        self._started_at = at
        with failures_logged():
            self._span = tracer.start_span(
                escape_surrogates(f"{operation} {subject}") if subject else operation,
                parent,
                trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
                _valid({"gen_ai.operation.name": operation, **attributes}),
                start_time=_nanoseconds(at),
            )
            self.context = trace.set_span_in_context(self._span, parent)

    def add_event(self, name: str, at: float) -> None:
        with failures_logged():
            self._span.add_event(name, timestamp=_nanoseconds(at))

    def add_attributes(self, attributes: Attributes) -> None:
        with failures_logged():
            self._span.set_attributes(_valid(attributes))

    def end(self, at: float, error_type: str | None = None, error: str | None = None) -> None:
        """End the span, as a failure if there is an `error_type`."""
        with failures_logged():
            if error_type is not None:
                self._span.set_attribute("error.type", str(error_type))
                self._span.set_status(
                    trace.StatusCode.ERROR, escape_surrogates(error) if error else None
                )
            # The clock may have been set back, or a time may be from another machine.
            self._span.end(_nanoseconds(max(at, self._started_at)))


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _valid(attributes: Attributes) -> dict[str, Value]:
    return {
        name: escape_surrogates(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
