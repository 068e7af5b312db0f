"""The start, idle and run deadlines of one attempt."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from .._util.deadline import Deadline
from .._values.timeouts import Limits

CatchUp = Callable[[float], Awaitable[None]]


class Deadlines:
    """The timeouts in force for one attempt, and their deadlines.

    Attributes:
        paused_for: Why the start and idle timeouts do not count at present, or None.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.paused_for: str | None = None
        self._start = Deadline()
        self._idle = Deadline()
        self._run = Deadline()
        self._has_run = False
        self._run_pauses = 1  # The run timeout counts only within `counting_run`.
        self._silent_until = -math.inf

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits

    def idle_limit(self, *, in_tool: bool) -> float:
        if in_tool and self.limits.tool is not None:
            return self.limits.tool
        return self.limits.idle

    def pause_for(self, why: str | None) -> None:
        """Pause the start and idle timeouts or, with None, count them afresh."""
        self.paused_for = why
        self.restart_start()

    def expect_silence(self, seconds: float) -> None:
        """Do not count a pause that the agent has announced."""
        self._silent_until = trio.current_time() + seconds

    @contextmanager
    def counting_run(self) -> Iterator[None]:
        """Count the run timeout during a block. A later block gets the time that is left."""
        if not self._has_run:
            self._has_run = True
            self._run.move_to(trio.current_time() + self.limits.run)
        self._change_run_pauses(-1)
        try:
            yield
        finally:
            self._change_run_pauses(+1)

    @contextmanager
    def run_paused(self) -> Iterator[None]:
        """Pause the run timeout during a block, in which a subagent waits for its provider."""
        self._change_run_pauses(+1)
        try:
            yield
        finally:
            self._change_run_pauses(-1)

    @contextmanager
    def all_paused(self) -> Iterator[None]:
        """Pause every timeout during a block, in which the agent's model call is held back."""
        self._idle.pause()
        try:
            with self.run_paused():
                yield
        finally:
            self._idle.resume()

    def _change_run_pauses(self, change: int) -> None:
        self._run_pauses += change
        if self._run_pauses:
            self._run.pause()
        else:
            self._run.resume()

    def restart_start(self) -> None:
        seconds = math.inf if self.paused_for else self.limits.start
        self._start.move_to(trio.current_time() + seconds)

    def restart_idle(self, *, in_tool: bool) -> None:
        silent_from = math.inf if self.paused_for else max(trio.current_time(), self._silent_until)
        self._idle.move_to(silent_from + self.idle_limit(in_tool=in_tool))

    async def start_passes_before(self, event: trio.Event, catch_up: CatchUp) -> bool:
        return await self._start.passes_before(event, catch_up)

    async def idle_passes_before(self, event: trio.Event, catch_up: CatchUp) -> bool:
        return await self._idle.passes_before(event, catch_up)

    async def run_passes(self, catch_up: CatchUp) -> None:
        await self._run.passes_before(trio.Event(), catch_up)
