"""Ending an attempt whose start, idle or run timeout has passed."""

import math

import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._util.alarms import Alarms
from .._util.deadline import Deadline
from .._util.stop_meter import stop_meter
from .._values.lifecycle import StopReason
from ..runners import Agent


class RunTimeouts:
    """The block in which the timeouts count, for one run of an agent.

    A timeout that passes decides the attempt's cause, and cancels `nursery`. The block has a task
    only while the agent catches up after a deadline.
    """

    def __init__(
        self, child: ChildRecord, agent: Agent, nursery: trio.Nursery, alarms: Alarms
    ) -> None:
        self._child = child
        self._attempt = child.attempt
        self._agent = agent
        self._nursery = nursery
        self._alarms = alarms
        self._alarm: int | None = None
        self._alarm_at = math.inf  # Minus infinity while no alarm is wanted.

    def __enter__(self) -> None:
        stop_meter().__enter__()
        self._attempt.deadlines.begin_run(self._look_by)

    def __exit__(self, *exc_info: object) -> None:
        self._attempt.deadlines.end_run()
        self._alarms.cancel(self._alarm)
        stop_meter().__exit__()

    def _counting(self) -> list[Deadline]:
        """Return the deadlines that count at present."""
        attempt = self._attempt
        deadlines = attempt.deadlines
        if not attempt.past_start.is_set():
            return [deadlines.start, deadlines.run]
        return [deadlines.run] if attempt.at_rest.is_set() else [deadlines.idle, deadlines.run]

    def _look_by(self, at: float) -> None:
        # Each piece of streamed text moves a deadline later. To move the alarm every time would
        # cost more than an alarm that comes too early and is set again.
        if at < self._alarm_at:
            self._alarms.cancel(self._alarm)
            self._alarm = self._alarms.set(at, self._look)
            self._alarm_at = at

    def _look(self) -> None:
        earliest = min(self._counting(), key=Deadline.time)
        if earliest.time() <= trio.current_time():
            self._alarm_at = -math.inf
            self._nursery.start_soon(self._end_unless_moved, earliest)
        else:
            self._alarm_at = math.inf
            self._look_by(earliest.time())

    @enable_ki_protection
    async def _end_unless_moved(self, deadline: Deadline) -> None:
        has_passed = await deadline.has_passed(self._agent.catch_up)
        if self._nursery.cancel_scope.cancel_called:  # The block has ended meanwhile.
            return
        if has_passed and deadline in self._counting():
            self._attempt.decide(self._cause_for(deadline))
            self._nursery.cancel_scope.cancel()
        else:
            self._look()

    def _cause_for(self, deadline: Deadline) -> Cause:
        deadlines = self._attempt.deadlines
        if deadline is deadlines.start:
            error = f"the prompt was not accepted within {deadlines.limits.start:g} s"
            return Cause(StopReason.START_TIMEOUT, error)
        if deadline is deadlines.run:
            return Cause(StopReason.RUN_TIMEOUT, f"not done after {deadlines.limits.run:g} s")
        return _idle_timeout(self._child)


def _idle_timeout(child: ChildRecord) -> Cause:
    """Return the cause of an idle timeout, which says what the agent was waiting for."""
    progress = child.output.progress
    tool = progress.running_tool
    seconds = child.attempt.deadlines.idle_limit(in_tool=tool is not None)
    if tool is not None:
        during = f"in {tool.summary}"
    elif progress.status in ("writing", "thinking"):
        during = "while waiting for the rest of the model's reply"
    else:
        during = "while waiting for the model to reply"
    return Cause(StopReason.IDLE_TIMEOUT, f"no progress for {seconds:g} s {during}")
