"""Whose turn it is: first on a session, and then for a slot."""

from collections import OrderedDict
from pathlib import Path
from typing import Self

import trio

from ._slots import Slots, Ticket


class Admission:
    def __init__(self, max_concurrency: int) -> None:
        self._slots = Slots(max_concurrency)
        self._sessions: dict[Path, OrderedDict[Place, None]] = {}

    def join(self, session: Path | None) -> "Place":
        place = Place(self, session)
        if session is not None:
            self._sessions.setdefault(session, OrderedDict())[place] = None
        if session is None or len(self._sessions[session]) == 1:
            place.is_free = self._slots.has_room_for(1)
            place._join(self._slots)
        return place

    def _leave(self, place: "Place", session: Path) -> None:
        line = self._sessions[session]
        del line[place]
        if line:
            next(iter(line))._join(self._slots)
        else:
            del self._sessions[session]


class Place:
    """One that waits for its session takes no slot, which a sibling can use meanwhile.

    Attributes:
        is_free: It has to wait for no other child to end.
    """

    def __init__(self, admission: Admission, session: Path | None) -> None:
        self.is_free = False
        self._admission = admission
        self._session = session
        self._ticket: Ticket | None = None
        self._has_session = trio.Event()

    def _join(self, slots: Slots) -> None:
        if self._ticket is None:
            self._ticket = slots.join()
            self._has_session.set()

    async def wait(self) -> None:
        if self._ticket is None:
            await self._has_session.wait()
        assert self._ticket is not None
        await self._ticket.wait()

    async def step_aside(self, seconds: float) -> None:
        """Give up the slot, but not the session, and then join the end of the line."""
        assert self._ticket is not None
        self._ticket.__exit__()
        await trio.sleep(seconds)
        self._ticket = self._admission._slots.join()
        await self._ticket.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._ticket is not None:
            self._ticket.__exit__()
        if self._session is not None:
            self._admission._leave(self, self._session)
