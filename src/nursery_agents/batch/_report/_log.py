"""What a child's log says of where its time and money went."""

import math
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from ..._util.text import one_line
from ..._values import events
from ..._values.lifecycle import State
from ..._values.usage import Usage

_NOTE_CHARS: Final = 500


class Phase(NamedTuple):
    """A stretch in one state. Here, as in all of a report, times count from its origin."""

    start: float
    end: float
    state: State


class Step(NamedTuple):
    """What a child did besides waiting for its model. `lost` is a stretch that the log dropped."""

    start: float
    end: float
    kind: Literal["tool", "check", "backoff", "lost"]
    summary: str
    outcome: Literal["ok", "failed", "unfinished"] = "ok"
    note: str = ""


class Payment(NamedTuple):
    at: float
    cost: float


def since(origin: float, at: float) -> float:
    return round(at - origin, 3)


def cost_of(usage: Usage) -> float:
    return usage.cost if math.isfinite(usage.cost) else 0.0  # JSON has no NaN.


def find_steps(log: Sequence[events.Event], phases: Sequence[Phase], origin: float) -> list[Step]:
    steps: list[Step] = []
    open_calls: dict[str, int] = {}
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
                start, end = since(origin, event.at - event.seconds), since(origin, event.at)
                step = Step(start, end, "check", "verify")
                steps.append(step if event.passed else _failed(step, event.preview))
            case events.Retrying():
                at = since(origin, event.at)
                end = min(since(origin, event.at + event.delay), _attempt_end(phases, at))
                steps.append(Step(at, end, "backoff", f"retry after {one_line(event.error, 200)}"))
    if (lost := _lost_stretch(log, phases, origin)) is not None:
        steps.insert(0, lost)
    return sorted(steps, key=lambda step: step.start)


def find_payments(
    log: Sequence[events.Event], phases: Sequence[Phase], origin: float, total: float
) -> list[Payment]:
    """They add up to `total`. What the log has dropped is paid where the rest of it begins."""
    payments = [
        Payment(since(origin, event.at), cost)
        for event in log
        if isinstance(event, events.MessageEnded | events.Compacted)
        and (cost := cost_of(event.usage))
    ]
    if not math.isclose(logged := sum(payment.cost for payment in payments), total):
        lost = _lost_stretch(log, phases, origin)
        payments.append(Payment((lost or phases[-1]).end, total - logged))
    return payments


def _failed(step: Step, output: str) -> Step:
    note = output if len(output) <= _NOTE_CHARS else "…" + output[-_NOTE_CHARS:]
    return step._replace(outcome="failed", note=note.strip())


def _attempt_end(phases: Sequence[Phase], at: float) -> float:
    requeued = (p.start for p in phases[1:] if p.state is State.QUEUED and p.start >= at)
    return next(requeued, max(at, phases[-1].end))


def _lost_stretch(
    log: Sequence[events.Event], phases: Sequence[Phase], origin: float
) -> Step | None:
    missed = next((event for event in log if isinstance(event, events.Missed)), None)
    if missed is None:
        return None
    kept = (e.at for e in log if not isinstance(e, events.Missed | events.StateChanged))
    end = next((since(origin, at) for at in kept), phases[-1].end)
    start = next((phase.start for phase in phases if phase.state is State.RUNNING), end)
    summary = f"the log has dropped {sum(missed.counts.values()):,} older events"
    return Step(min(start, end), end, "lost", summary)
