"""What a report says of all its children together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Final, NamedTuple

import attrs

from ..._values.lifecycle import State
from ._causes import Cause, find_causes
from ._child import ChildEntry
from ._log import Step

_SPEND_POINTS: Final = 2000
# A pause is cut from the time axis if it is longer than both of these.
_PAUSE_SECONDS: Final = 10.0
_PAUSE_SHARE: Final = 0.02


class Period(NamedTuple):
    start: float
    end: float


class Point(NamedTuple):
    """A value that holds from `at` until the next point."""

    at: float
    value: float


class Use(NamedTuple):
    """Time spent on a kind of step or, outside steps, in a state. `tool` names a tool."""

    kind: str
    tool: str
    seconds: float


@attrs.frozen(kw_only=True)
class Figures:
    """Replaced children are not in `tasks` and `causes`, nor subagents in those and `outcomes`.

    Attributes:
        periods: When there were children, without the long pauses.
        at_work, queued, spend: Children in and out of the queue, and dollars so far.
        uses: They add up to the children's time out of the queue. The largest comes first.
    """

    tasks: int
    outcomes: dict[str, int]
    causes: list[Cause]
    periods: list[Period]
    at_work: list[Point]
    queued: list[Point]
    spend: list[Point]
    uses: list[Use]


def sum_up(children: Sequence[ChildEntry]) -> Figures:
    ids = {child.id for child in children}
    roots = [child for child in children if not (child.depth and child.parent in ids)]
    outcomes = Counter(child.outcome for child in roots)
    periods = _periods(children)
    return Figures(
        tasks=len(roots) - outcomes["replaced"],
        outcomes=dict(outcomes),
        causes=find_causes(roots),
        periods=periods,
        at_work=_head_count(children, in_queue=False),
        queued=_head_count(children, in_queue=True),
        spend=_spend(children, _length(periods)),
        uses=_uses(children),
    )


def _periods(children: Sequence[ChildEntry]) -> list[Period]:
    busy = _join(sorted(Period(c.phases[0].start, c.phases[-1].end) for c in children), 0)
    return _join(busy, max(_PAUSE_SECONDS, _PAUSE_SHARE * _length(busy)))


def _join(periods: list[Period], longest_pause: float) -> list[Period]:
    joined = periods[:1]
    for period in periods[1:]:
        if period.start - joined[-1].end > longest_pause:
            joined.append(period)
        else:
            joined[-1] = Period(joined[-1].start, max(joined[-1].end, period.end))
    return joined


def _length(periods: list[Period]) -> float:
    return sum(period.end - period.start for period in periods)


def _head_count(children: Sequence[ChildEntry], *, in_queue: bool) -> list[Point]:
    changes: dict[float, int] = defaultdict(int)
    for child in children:
        for phase in child.phases:
            if (phase.state is State.QUEUED) == in_queue:
                changes[phase.start] += 1
                if child.state.is_terminal or phase is not child.phases[-1]:
                    changes[phase.end] -= 1
    times = sorted(at for at, change in changes.items() if change)
    return list(map(Point, times, accumulate(changes[at] for at in times)))


def _spend(children: Sequence[ChildEntry], busy_seconds: float) -> list[Point]:
    """Only the last point of each short while, since no chart could show more."""
    short_while = busy_seconds / _SPEND_POINTS or 1.0
    total, points = 0.0, {}
    for at, cost in sorted(payment for child in children for payment in child.payments):
        total += cost
        points[at // short_while] = Point(at, round(total, 6))
    return list(points.values())


def _uses(children: Sequence[ChildEntry]) -> list[Use]:
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for child in children:
        for kind, tool, seconds in _divide_time(child):
            totals[kind, tool] += seconds
    uses = [Use(kind, tool, round(seconds, 3)) for (kind, tool), seconds in totals.items()]
    return sorted((use for use in uses if use.seconds > 0), key=lambda use: -use.seconds)


def _divide_time(child: ChildEntry) -> Iterator[Use]:
    """Each moment counts once. Of steps that overlap, the earlier has it."""
    for phase in child.phases:
        if phase.state is State.QUEUED:
            continue
        counted_until, rest = phase.start, phase.end - phase.start
        for step in child.steps:
            start, end = max(step.start, counted_until), min(step.end, phase.end)
            if start < end:
                yield Use(step.kind, _tool(step), end - start)
                counted_until, rest = end, rest - (end - start)
        yield Use(phase.state, "", rest)


def _tool(step: Step) -> str:
    return step.summary.partition(": ")[0] if step.kind == "tool" else ""
