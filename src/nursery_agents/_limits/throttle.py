"""Starting fewer children while the provider refuses requests because of a rate limit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import trio

from .._util.logging import LOG
from .._util.slots import Slots
from .._values.events import MessageEnded
from .._values.refusals import is_rate_limit, is_reply

_FIRST_PAUSE: Final = 1.0
_LONGEST_PAUSE: Final = 30.0
_GROWTH_PER_REPLY: Final = 0.5
# Children that run long commands get no replies, and must not keep other children out for good.
# So one more child starts after this many seconds, even if the limit has not grown.
_SECONDS_BETWEEN_EXTRA_STARTS: Final = 5.0


class Throttle:
    """A limit on the children at work, which adapts to the provider's rate limit.

    A refused request pauses all starts and halves the limit. Each reply raises the limit again.
    """

    def __init__(self) -> None:
        self._active = 0
        self._allowed = math.inf
        self._pause = 0.0
        self._paused_until = -math.inf
        self._turns = Slots(1)
        self._changes = trio.lowlevel.ParkingLot()

    def observe(self, event: MessageEnded) -> None:
        """Adapt the limit to a message of any child."""
        if is_reply(event):
            self._pause = 0
            self._allowed += _GROWTH_PER_REPLY
            self._changes.unpark_all()
        # Refusals during a pause belong to the same burst, which counts once.
        elif is_rate_limit(event) and trio.current_time() >= self._paused_until:
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._paused_until = trio.current_time() + self._pause
            self._allowed = max(min(self._allowed, self._active) / 2, 1)
            LOG.warning(
                "rate limited: no child starts for %g s, then %d at a time",
                self._pause,
                math.ceil(self._allowed),
            )

    async def wait(self) -> None:
        """Wait until a child may start. The caller must enter `at_work` before any checkpoint."""
        if self._allowed == math.inf:
            return
        with self._turns.join() as turn:
            await turn.wait()
            since = trio.current_time()
            while trio.current_time() < self._next_start_at(since):
                with trio.move_on_at(self._next_start_at(since)):
                    await self._changes.park()

    def _next_start_at(self, since: float) -> float:
        if self._active < self._allowed:
            return self._paused_until
        return max(self._paused_until, since) + _SECONDS_BETWEEN_EXTRA_STARTS

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Count a child against the limit for the length of a block."""
        self._active += 1
        try:
            yield
        finally:
            self._active -= 1
            self._changes.unpark_all()
