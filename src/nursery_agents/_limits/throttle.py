"""Slowing admission while the provider refuses requests."""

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
# Children in long commands bring no replies, and must not keep the others out for good.
_PATIENCE: Final = 5.0


class Throttle:
    """A refusal pauses all starts and halves the children at work. Replies let more in again."""

    def __init__(self) -> None:
        self._active = 0
        self._allowed = math.inf
        self._pause = 0.0
        self._paused_until = -math.inf
        self._turns = Slots(1)
        self._changes = trio.lowlevel.ParkingLot()

    def observe(self, event: MessageEnded) -> None:
        if is_reply(event):
            self._pause = 0
            self._allowed += _GROWTH_PER_REPLY
            self._changes.unpark_all()
        # A burst counts once.
        elif is_rate_limit(event) and (now := trio.current_time()) >= self._paused_until:
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._paused_until = now + self._pause
            self._allowed = max(min(self._allowed, self._active) / 2, 1)
            LOG.warning(
                "rate limited: no child starts for %g s, then %d at a time",
                self._pause,
                math.ceil(self._allowed),
            )

    async def wait(self) -> None:
        """Enter `at_work` next, before any checkpoint."""
        if self._allowed == math.inf:
            return
        with self._turns.join() as turn:
            await turn.wait()
            since = trio.current_time()
            while trio.current_time() < (opens_at := self._opens_at(since)):
                with trio.move_on_at(opens_at):
                    await self._changes.park()

    def _opens_at(self, since: float) -> float:
        if self._active < self._allowed:
            return self._paused_until
        return max(self._paused_until, since) + _PATIENCE

    @contextmanager
    def at_work(self) -> Iterator[None]:
        self._active += 1
        try:
            yield
        finally:
            self._active -= 1
            self._changes.unpark_all()
