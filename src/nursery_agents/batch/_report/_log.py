"""Reading from a child's log where the child's time and money went.

All times in a report are seconds since its origin, which is when its first child was queued.
"""

import math
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from ..._util.text import one_line
from ..._values import events
from ..._values.events import subject_of
from ..._values.lifecycle import State
from ..._values.sizes import PREVIEW_CHARS
from ..._values.usage import Usage
from ._excerpts import MessageExcerpt, ShownEvent

# What this tool returns is the text of a file, which would make up most of the page.
_READ_TOOL: Final = "read"


class Phase(NamedTuple):
    """A stretch of time that a child spent in one state."""

    start: float
    end: float
    state: State


class Step(NamedTuple):
    """A stretch of time in which a child did something other than wait for its model.

    A step of the kind "lost" stands for the events that the log has dropped.

    Attributes:
        summary: For a tool call, the tool's name and its whole command, pattern or path.
        note: The end of the output.
    """

    start: float
    end: float
    kind: Literal["tool", "check", "backoff", "lost"]
    summary: str
    outcome: Literal["ok", "failed", "unfinished"] = "ok"
    note: str = ""


class Payment(NamedTuple):
    """The cost of one call of a model, at the time when the call ended."""

    at: float
    cost: float


def since(origin: float, at: float) -> float:
    """Return the seconds from `origin` to `at`, to the millisecond."""
    return round(at - origin, 3)


def cost_of(usage: Usage) -> float:
    """Return the cost, or 0 if the cost is NaN or infinite, which JSON cannot hold."""
    return usage.cost if math.isfinite(usage.cost) else 0.0


def find_steps(log: Sequence[ShownEvent], phases: Sequence[Phase], origin: float) -> list[Step]:
    """Return a child's tool calls, checks and waits to retry, in the order of their starts."""
    steps: list[Step] = []
    open_calls: dict[str, int] = {}  # The index in `steps` of each call that has not ended.
    for event in log:
        match event:
            case events.ToolStarted():
                at = since(origin, event.at)
                open_calls[event.call_id] = len(steps)
                summary = f"{event.name}: {subject_of(event.arguments)}".removesuffix(": ")
                steps.append(Step(at, _attempt_end(phases, at), "tool", summary, "unfinished"))
            case events.ToolUpdated() if event.call_id in open_calls:
                index = open_calls[event.call_id]
                steps[index] = steps[index]._replace(note=_note(event.preview))
            case events.ToolEnded() if event.call_id in open_calls:
                index = open_calls.pop(event.call_id)
                start, _, kind, summary, *_ = steps[index]
                is_read = summary.partition(": ")[0] == _READ_TOOL
                note = "" if is_read else _note(event.preview)
                step = Step(start, max(start, since(origin, event.at)), kind, summary, "ok", note)
                steps[index] = _failed(step, event.preview) if event.is_error else step
            case events.Checked():
                start = since(origin, event.at - event.seconds)
                step = Step(start, since(origin, event.at), "check", "verify")
                steps.append(step if event.passed else _failed(step, event.preview))
            case events.Retrying():
                at = since(origin, event.at)
                end = min(since(origin, event.at + event.delay), _attempt_end(phases, at))
                steps.append(Step(at, end, "backoff", f"retry after {one_line(event.error, 200)}"))
    lost = _lost_stretch(log, phases, origin)
    if lost is not None:
        steps.insert(0, lost)
    return sorted(steps, key=lambda step: step.start)


def find_payments(
    log: Sequence[ShownEvent], phases: Sequence[Phase], origin: float, total: float
) -> list[Payment]:
    """Return a child's payments, which add up to `total`.

    Any cost that the log lacks becomes one payment, at the end of the log's dropped stretch or
    else at the child's end.
    """
    payments = [
        Payment(since(origin, event.at), cost_of(event.usage))
        for event in log
        if isinstance(event, events.WithUsage | MessageExcerpt) and cost_of(event.usage)
    ]
    logged = sum(payment.cost for payment in payments)
    if not math.isclose(logged, total):
        lost = _lost_stretch(log, phases, origin)
        payments.append(Payment((lost or phases[-1]).end, total - logged))
    return payments


def _failed(step: Step, output: str) -> Step:
    return step._replace(outcome="failed", note=_note(output))


def _note(preview: str) -> str:
    """Return a preview for the page. A preview of the greatest length has lost its start."""
    return preview.strip() if len(preview) < PREVIEW_CHARS else "…" + preview[-PREVIEW_CHARS:]


def _attempt_end(phases: Sequence[Phase], at: float) -> float:
    """Return the end of the attempt that was under way at the time `at`."""
    requeued = (
        phase.start for phase in phases[1:] if phase.state is State.QUEUED and phase.start >= at
    )
    return next(requeued, max(at, phases[-1].end))


def _lost_stretch(log: Sequence[ShownEvent], phases: Sequence[Phase], origin: float) -> Step | None:
    """Return a step for the time whose events the log has dropped, or None if the log is whole."""
    missed = next((event for event in log if isinstance(event, events.Missed)), None)
    if missed is None:
        return None
    kept = (event.at for event in log if not isinstance(event, events.Missed | events.StateChanged))
    end = next((since(origin, at) for at in kept), phases[-1].end)
    start = next((phase.start for phase in phases if phase.state is State.RUNNING), end)
    summary = f"the log has dropped {sum(missed.counts.values()):,} older events"
    return Step(min(start, end), end, "lost", summary)
