"""Reading from a child's log where the child's time and money went.

All times in a report are seconds since its origin, which is when its first child was queued.
"""

import math
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from ..._util.text import one_line
from ..._values import events
from ..._values.lifecycle import State
from ..._values.usage import Usage

_NOTE_CHARS: Final = 500


class Phase(NamedTuple):
    """A stretch of time that a child spent in one state."""

    start: float
    end: float
    state: State


class Step(NamedTuple):
    """A stretch of time in which a child did something other than wait for its model.

    A step of the kind "lost" stands for the events that the log has dropped.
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


def find_steps(log: Sequence[events.Event], phases: Sequence[Phase], origin: float) -> list[Step]:
    """Return a child's tool calls, checks and waits to retry, in the order of their starts."""
    steps: list[Step] = []
    open_calls: dict[str, int] = {}  # The index in `steps` of each call that has not ended.
    for event in log:
        match event:
            case events.ToolStarted():
                at = since(origin, event.at)
                open_calls[event.call_id] = len(steps)
                steps.append(
                    Step(at, _attempt_end(phases, at), "tool", event.summary, "unfinished")
                )
            case events.ToolEnded() if event.call_id in open_calls:
                index = open_calls.pop(event.call_id)
                start, _, kind, summary, *_ = steps[index]
                step = Step(start, max(start, since(origin, event.at)), kind, summary)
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
    log: Sequence[events.Event], phases: Sequence[Phase], origin: float, total: float
) -> list[Payment]:
    """Return a child's payments, which add up to `total`.

    Any cost that the log lacks becomes one payment, at the end of the log's dropped stretch or
    else at the child's end.
    """
    payments = [
        Payment(since(origin, event.at), cost_of(event.usage))
        for event in log
        if isinstance(event, events.WithUsage) and cost_of(event.usage)
    ]
    logged = sum(payment.cost for payment in payments)
    if not math.isclose(logged, total):
        lost = _lost_stretch(log, phases, origin)
        payments.append(Payment((lost or phases[-1]).end, total - logged))
    return payments


def _failed(step: Step, output: str) -> Step:
    note = output if len(output) <= _NOTE_CHARS else "…" + output[-_NOTE_CHARS:]
    return step._replace(outcome="failed", note=note.strip())


def _attempt_end(phases: Sequence[Phase], at: float) -> float:
    """Return the end of the attempt that was under way at the time `at`."""
    requeued = (
        phase.start for phase in phases[1:] if phase.state is State.QUEUED and phase.start >= at
    )
    return next(requeued, max(at, phases[-1].end))


def _lost_stretch(
    log: Sequence[events.Event], phases: Sequence[Phase], origin: float
) -> Step | None:
    """Return a step for the time whose events the log has dropped, or None if the log is whole."""
    missed = next((event for event in log if isinstance(event, events.Missed)), None)
    if missed is None:
        return None
    kept = (event.at for event in log if not isinstance(event, events.Missed | events.StateChanged))
    end = next((since(origin, at) for at in kept), phases[-1].end)
    start = next((phase.start for phase in phases if phase.state is State.RUNNING), end)
    summary = f"the log has dropped {sum(missed.counts.values()):,} older events"
    return Step(min(start, end), end, "lost", summary)
