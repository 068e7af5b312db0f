"""The start, idle and run deadlines of one attempt."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from .._util.deadline import Deadline
from .._values.timeouts import Limits


class Deadlines:
    """The timeouts in force for one attempt, and their deadlines.

    Attributes:
        paused_for: Why the start and idle timeouts do not count at present, or None.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.paused_for: str | None = None
        self.start = Deadline()
        self.idle = Deadline()
        self.run = Deadline()
        self._has_run = False
        self._has_begun_start = False
        self._run_pauses = 1  # The run timeout counts only from `begin_run` to `end_run`.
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
        if self._has_begun_start:
            self.restart_start()

    def expect_silence(self, seconds: float) -> None:
        """Do not count a pause that the agent has announced."""
        self._silent_until = trio.current_time() + seconds

    def begin_run(self, on_move: Callable[[float], None]) -> None:
        """Count the run timeout, and pass each new time of a deadline to `on_move`.

        A later run gets the time that is left.
        """
        self._watch(on_move)
        if not self._has_run:
            self._has_run = True
            self.run.move_to(trio.current_time() + self.limits.run)
        self._change_run_pauses(-1)

    def end_run(self) -> None:
        self._watch(None)
        self._change_run_pauses(+1)
        self._has_begun_start = False
        self.start.move_to(math.inf)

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
        self.idle.pause()
        try:
            with self.run_paused():
                yield
        finally:
            self.idle.resume()

    def _watch(self, on_move: Callable[[float], None] | None) -> None:
        for deadline in (self.start, self.idle, self.run):
            deadline.watch(on_move)

    def _change_run_pauses(self, change: int) -> None:
        self._run_pauses += change
        if self._run_pauses:
            self.run.pause()
        else:
            self.run.resume()

    def restart_start(self) -> None:
        self._has_begun_start = True
        seconds = math.inf if self.paused_for else self.limits.start
        self.start.move_to(trio.current_time() + seconds)

    def restart_idle(self, *, in_tool: bool) -> None:
        silent_from = math.inf if self.paused_for else max(trio.current_time(), self._silent_until)
        self.idle.move_to(silent_from + self.idle_limit(in_tool=in_tool))
