"""A timeout that looks once more before it blames the child."""

import math
from collections.abc import Awaitable, Callable

import trio


class Deadline:
    """A cancel scope's deadline, which may still be moved just after it has passed.

    When the host application blocks the event loop, a deadline passes while a healthy child's
    output sits unread. A cancel scope cannot be revived, so a new one takes its place.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._scope = trio.CancelScope()

    def move_to(self, deadline: float) -> None:
        self._deadline = deadline
        # Every delta moves it later, which costs trio more than one wait that ends too early.
        if deadline < self._scope.deadline:
            self._scope.deadline = deadline

    async def passes_before(
        self, event: trio.Event, catch_up: Callable[[float], Awaitable[None]]
    ) -> bool:
        """Wait for `event`. Return True if the deadline, as last moved, comes first."""
        while not event.is_set():
            self._scope = trio.CancelScope(deadline=self._deadline)
            with self._scope:
                await event.wait()
            deadline = self._deadline
            if not event.is_set() and (late := trio.current_time() - deadline) >= 0:
                await catch_up(late)
                if self._deadline == deadline:
                    break
        return not event.is_set()


async def give_time_back(late: float) -> None:
    """Let other tasks make up for a blocked event loop, for up to a second."""
    await trio.sleep(min(late, 1.0))
