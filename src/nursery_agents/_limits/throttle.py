"""Making fewer model calls at once while a provider refuses some because of a rate limit."""

import math
from typing import Final

import trio

from .._util.slots import Slots

_GROWTH_PER_REPLY: Final = 0.5
# A call that hangs gets no reply, and must not keep other calls out for good. So one more call
# begins after this many seconds, even if the limit has not grown.
_SECONDS_BETWEEN_EXTRA_CALLS: Final = 5.0


class Throttle:
    """A limit on the calls under way, which a refusal halves and each reply raises again."""

    def __init__(self) -> None:
        self._callers: set[object] = set()
        self._allowed = math.inf
        self._turns = Slots(1)
        self._changes = trio.lowlevel.ParkingLot()

    @property
    def has_room(self) -> bool:
        return len(self._callers) < self._allowed and self._turns.is_unused

    def halve(self) -> None:
        self._allowed = max(min(self._allowed, len(self._callers)) / 2, 1)

    def raise_limit(self) -> None:
        self._allowed += _GROWTH_PER_REPLY
        self._changes.unpark_all()

    async def wait_for_room(self) -> None:
        """Wait until a call may begin. Call `begin_call` before any checkpoint."""
        with self._turns.join() as turn:
            await turn.wait()
            with trio.move_on_after(_SECONDS_BETWEEN_EXTRA_CALLS):
                while len(self._callers) >= self._allowed:
                    await self._changes.park()

    def begin_call(self, caller: object) -> None:
        self._callers.add(caller)

    def end_call(self, caller: object) -> None:
        self._callers.discard(caller)
        if self._changes:
            self._changes.unpark_all()
