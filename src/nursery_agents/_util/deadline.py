"""A timeout that does not blame a child for a blocked event loop or a stopped process."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from .stop_meter import stop_meter

CatchUp = Callable[[float], Awaitable[None]]


class Deadline:
    """A deadline that can be paused, and may still be moved just after it has passed.

    When the application blocks the event loop, a deadline passes while a healthy child's output
    sits unread, and reading that output moves the deadline.

    If this process is stopped, as by Ctrl-Z, the deadline moves later by the length of the stop.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._on_move: Callable[[float], None] | None = None
        self._stopped_before_move = 0.0
        self._left_at_resume: float | None = None  # None unless the deadline is paused.

    def time(self) -> float:
        """Return the time on trio's clock at which the deadline passes, as things stand."""
        stopped = stop_meter().seconds_stopped()
        self._deadline += stopped - self._stopped_before_move
        self._stopped_before_move = stopped
        return self._deadline

    def watch(self, on_move: Callable[[float], None] | None) -> None:
        """Have `on_move` called with each time to which the deadline is moved."""
        self._on_move = on_move

    def move_to(self, deadline: float) -> None:
        """Set the deadline to a time on trio's clock. Only later stops are added to that time.

        During a pause, the seconds from now until `deadline` are what is left at `resume`.
        """
        if self._left_at_resume is not None:
            self._left_at_resume = deadline - trio.current_time()
            return
        self._deadline = deadline
        self._stopped_before_move = stop_meter().seconds_stopped()
        if self._on_move is not None:
            self._on_move(deadline)

    def pause(self) -> None:
        """Count no time until `resume`. This does nothing to a paused deadline."""
        if self._left_at_resume is None:
            now = trio.current_time()
            self._left_at_resume = self.time() - now
            self._deadline = math.inf

    def resume(self) -> None:
        """Go on with the time that was left. This does nothing unless the deadline is paused."""
        if self._left_at_resume is not None:
            left, self._left_at_resume = self._left_at_resume, None
            self.move_to(trio.current_time() + left)

    async def has_passed(self, catch_up: CatchUp) -> bool:
        """Return whether the deadline has passed, and `catch_up` has neither moved nor paused it.

        `catch_up` is called with the seconds since the deadline, if the deadline has passed.
        """
        now = trio.current_time()
        deadline = self.time()
        if now < deadline:
            return False
        await catch_up(now - deadline)
        return self._deadline == deadline

    async def passes_before(self, event: trio.Event, catch_up: CatchUp) -> bool:
        """Wait for `event`. Return True if `has_passed` holds first."""
        with stop_meter():
            while not event.is_set():
                # A cancel scope cannot be revived, so each round of waiting has a new scope.
                with trio.CancelScope(deadline=self._deadline) as scope:
                    self.watch(partial(_bring_forward, scope))
                    await event.wait()
                if not event.is_set() and await self.has_passed(catch_up):
                    break
        return not event.is_set()


def _bring_forward(scope: trio.CancelScope, deadline: float) -> None:
    # To tell trio of each later deadline would cost more than a wait that ends early and restarts.
    if deadline < scope.deadline:
        scope.deadline = deadline


async def give_time_back(late: float) -> None:
    """Sleep for `late` seconds, at most 1, so that other tasks make up for a blocked event loop."""
    await trio.sleep(min(late, 1.0))
