"""A timeout that does not blame a child for the time during which the event loop was blocked."""

import math
from collections.abc import Awaitable, Callable

import trio


class Deadline:
    """A deadline that may still be moved just after it has passed.

    When the application blocks the event loop, a deadline passes while a healthy child's output
    sits unread, and reading that output moves the deadline. A cancel scope cannot be revived, so
    each round of waiting has a new scope.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._scope = trio.CancelScope()

    def move_to(self, deadline: float) -> None:
        """Set the deadline to a time on trio's clock."""
        self._deadline = deadline
        # Each piece of streamed text moves the deadline later. To tell trio every time would cost
        # more than a wait that ends too early and starts again.
        if deadline < self._scope.deadline:
            self._scope.deadline = deadline

    async def passes_before(
        self, event: trio.Event, catch_up: Callable[[float], Awaitable[None]]
    ) -> bool:
        """Wait for `event`. Return True if the deadline, as last moved, comes first.

        Once the deadline has passed, `catch_up` is called with the seconds since then. If the
        deadline is moved during that call, the wait goes on.
        """
        while not event.is_set():
            self._scope = trio.CancelScope(deadline=self._deadline)
            with self._scope:
                await event.wait()
            deadline = self._deadline
            seconds_late = trio.current_time() - deadline
            if not event.is_set() and seconds_late >= 0:
                await catch_up(seconds_late)
                if self._deadline == deadline:
                    break
        return not event.is_set()


async def give_time_back(late: float) -> None:
    """Sleep for `late` seconds, at most 1, so that other tasks make up for a blocked event loop."""
    await trio.sleep(min(late, 1.0))
