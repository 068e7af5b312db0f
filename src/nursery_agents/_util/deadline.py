"""A timeout that does not blame a child for a blocked event loop or a stopped process."""

import math
from collections.abc import Awaitable, Callable

import trio

from .stop_meter import stop_meter


class Deadline:
    """A deadline that can be paused, and may still be moved just after it has passed.

    When the application blocks the event loop, a deadline passes while a healthy child's output
    sits unread, and reading that output moves the deadline. A cancel scope cannot be revived, so
    each round of waiting has a new scope.

    If this process is stopped, as by Ctrl-Z, the deadline moves later by the length of the stop.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._scope = trio.CancelScope()
        self._stopped_before_move = 0.0
        self._left_at_resume: float | None = None  # None unless the deadline is paused.

    def move_to(self, deadline: float) -> None:
        """Set the deadline to a time on trio's clock. Only later stops are added to that time.

        During a pause, the seconds from now until `deadline` are what is left at `resume`.
        """
        if self._left_at_resume is not None:
            self._left_at_resume = deadline - trio.current_time()
            return
        self._deadline = deadline
        self._stopped_before_move = stop_meter().seconds_stopped()
        # Each piece of streamed text moves the deadline later. To tell trio every time would cost
        # more than a wait that ends too early and starts again.
        if deadline < self._scope.deadline:
            self._scope.deadline = deadline

    def pause(self) -> None:
        """Count no time until `resume`. This does nothing to a paused deadline."""
        if self._left_at_resume is None:
            now = trio.current_time()
            self._add_stops()
            self._left_at_resume = self._deadline - now
            self._deadline = math.inf

    def resume(self) -> None:
        """Go on with the time that was left. This does nothing unless the deadline is paused."""
        if self._left_at_resume is not None:
            left, self._left_at_resume = self._left_at_resume, None
            self.move_to(trio.current_time() + left)

    async def passes_before(
        self, event: trio.Event, catch_up: Callable[[float], Awaitable[None]]
    ) -> bool:
        """Wait for `event`. Return True if the deadline, as last moved, comes first.

        Once the deadline has passed, `catch_up` is called with the seconds since then. If the
        deadline is moved or paused during that call, the wait goes on.
        """
        with stop_meter():
            while not event.is_set():
                self._scope = trio.CancelScope(deadline=self._deadline)
                with self._scope:
                    await event.wait()
                now = trio.current_time()
                self._add_stops()
                deadline = self._deadline
                if not event.is_set() and now >= deadline:
                    await catch_up(now - deadline)
                    if self._deadline == deadline:
                        break
        return not event.is_set()

    def _add_stops(self) -> None:
        stopped = stop_meter().seconds_stopped()
        self._deadline += stopped - self._stopped_before_move
        self._stopped_before_move = stopped


async def give_time_back(late: float) -> None:
    """Sleep for `late` seconds, at most 1, so that other tasks make up for a blocked event loop."""
    await trio.sleep(min(late, 1.0))
