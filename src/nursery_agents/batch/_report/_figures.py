"""Working out the totals and the time series of a report."""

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
# A pause is cut from the time axis if it exceeds these seconds and this share of the busy time.
_PAUSE_SECONDS: Final = 10.0
_PAUSE_SHARE: Final = 0.02


class Period(NamedTuple):
    """A stretch of time in which the batch had unfinished children."""

    start: float
    end: float


class Point(NamedTuple):
    """A value that holds from `at` until the next point."""

    at: float
    value: float


class Use(NamedTuple):
    """The time that was spent on one kind of step or, outside any step, in one state.

    Attributes:
        tool: The tool's name if `kind` is "tool", and otherwise "".
    """

    kind: str
    tool: str
    seconds: float


@attrs.frozen(kw_only=True)
class Figures:
    """The figures about all of a report's children together.

    Attributes:
        tasks: The number of children whose role is "task", and of rows that never started.
        outcomes: The number of `tasks` with each outcome, one of which is "not_started".
        causes: The failures among the children that count as `tasks`.
        periods: The report's time axis, without the long pauses.
        at_work, queued: The number of children out of the queue and in the queue, over time.
        spend: The dollars spent so far, over time.
        uses: Where the children's time out of the queue went, with the largest use first.
    """

    tasks: int
    outcomes: dict[str, int]
    causes: list[Cause]
    periods: list[Period]
    at_work: list[Point]
    queued: list[Point]
    spend: list[Point]
    uses: list[Use]


def sum_up(children: Sequence[ChildEntry], not_started: int) -> Figures:
    """Work out the figures. Time and spend are those of all children, whatever their role."""
    tasks = [child for child in children if child.role == "task"]
    outcomes = Counter(child.outcome for child in tasks) + Counter(not_started=not_started)
    periods = _periods(children)
    return Figures(
        tasks=outcomes.total(),
        outcomes=dict(outcomes),
        causes=find_causes(tasks),
        periods=periods,
        at_work=_count_over_time(children, in_queue=False),
        queued=_count_over_time(children, in_queue=True),
        spend=_spend(children, _total_seconds(periods)),
        uses=_uses(children),
    )


def _periods(children: Sequence[ChildEntry]) -> list[Period]:
    lifetimes = sorted(Period(child.phases[0].start, child.phases[-1].end) for child in children)
    busy = _join(lifetimes, 0)
    return _join(busy, max(_PAUSE_SECONDS, _PAUSE_SHARE * _total_seconds(busy)))


def _join(periods: list[Period], longest_pause: float) -> list[Period]:
    """Merge the sorted periods that are at most `longest_pause` apart."""
    joined = periods[:1]
    for period in periods[1:]:
        if period.start - joined[-1].end > longest_pause:
            joined.append(period)
        else:
            joined[-1] = Period(joined[-1].start, max(joined[-1].end, period.end))
    return joined


def _total_seconds(periods: list[Period]) -> float:
    return sum(period.end - period.start for period in periods)


def _count_over_time(children: Sequence[ChildEntry], *, in_queue: bool) -> list[Point]:
    """Return how many children were in the queue, or else at work, from each change on."""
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
    """Return the running cost, with one point for each short interval, as no chart shows more."""
    interval = busy_seconds / _SPEND_POINTS or 1.0
    total = 0.0
    points = {}
    for at, cost in sorted(payment for child in children for payment in child.payments):
        total += cost
        points[at // interval] = Point(at, round(total, 6))
    return list(points.values())


def _uses(children: Sequence[ChildEntry]) -> list[Use]:
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for child in children:
        for kind, tool, seconds in _divide_time(child):
            totals[kind, tool] += seconds
    uses = [Use(kind, tool, round(seconds, 3)) for (kind, tool), seconds in totals.items()]
    return sorted((use for use in uses if use.seconds > 0), key=lambda use: -use.seconds)


def _divide_time(child: ChildEntry) -> Iterator[Use]:
    """Divide a child's time at work among its steps and states.

    Each moment counts once. Where steps overlap, the moment goes to the step that began first.
    """
    for phase in child.phases:
        if phase.state is State.QUEUED:
            continue
        counted_until = phase.start
        outside_steps = phase.end - phase.start
        for step in child.steps:
            start = max(step.start, counted_until)
            end = min(step.end, phase.end)
            if start < end:
                yield Use(step.kind, _tool(step), end - start)
                counted_until = end
                outside_steps -= end - start
        yield Use(phase.state, "", outside_steps)


def _tool(step: Step) -> str:
    return step.summary.partition(": ")[0] if step.kind == "tool" else ""
