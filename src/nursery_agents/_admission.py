"""Whose turn it is: on a session, among the children of its depth, and then for a slot."""

from collections import OrderedDict, defaultdict
from functools import partial
from pathlib import Path
from typing import Self

import trio

from ._slots import Slots, Ticket


class Admission:
    """A parent that lends its slot keeps its place at its depth. Otherwise the whole queue would
    start, each child only to wait for subagents that are in line behind the rest.
    """

    def __init__(self, max_concurrency: int) -> None:
        self._slots = Slots(max_concurrency)
        self._depths: dict[int, Slots] = defaultdict(partial(Slots, max_concurrency))
        self._sessions: dict[Path, OrderedDict[Place, None]] = {}

    def join(self, session: Path | None, depth: int, gate: Slots | None) -> "Place":
        """`gate` is one more limit, which comes first."""
        gates = [*filter(None, [gate]), self._depths[depth]]
        place = Place(self, session, gates)
        if session is not None:
            self._sessions.setdefault(session, OrderedDict())[place] = None
        if session is None or len(self._sessions[session]) == 1:
            place.is_free = all(each.has_room_for(1) for each in (*gates, self._slots))
            place._join()
        return place

    def _leave(self, place: "Place", session: Path) -> None:
        line = self._sessions[session]
        del line[place]
        if line:
            next(iter(line))._join()
        else:
            del self._sessions[session]


class Place:
    """One that waits for its session takes no slot, which a sibling can use meanwhile.

    Attributes:
        is_free: It has to wait for no other child to end.
    """

    def __init__(self, admission: Admission, session: Path | None, gates: list[Slots]) -> None:
        self.is_free = False
        self._admission = admission
        self._session = session
        self._gates = gates
        self._tickets: list[Ticket] = []  # For the gates that it has come to.
        self._slot: Ticket | None = None
        self._has_session = trio.Event()

    def _join(self) -> None:
        if not self._has_session.is_set():
            self._tickets.append(self._gates[0].join())
            self._has_session.set()

    async def wait(self) -> None:
        if not self._has_session.is_set():
            await self._has_session.wait()
        for number, gate in enumerate(self._gates):
            if number == len(self._tickets):
                self._tickets.append(gate.join())
            await self._tickets[number].wait()
        await self.take_slot()

    async def take_slot(self) -> bool:
        """Return False if `give_up_slot` came first. Several tasks may wait in this."""
        slot = self._slot = self._slot or self._admission._slots.join()
        await slot.wait()
        return slot is self._slot

    def give_up_slot(self) -> None:
        if self._slot is not None:
            self._slot.__exit__()
            self._slot = None

    async def step_aside(self, seconds: float) -> None:
        """Give up all but the session, and then join the end of the line."""
        self._release()
        await trio.sleep(seconds)
        await self.wait()

    def _release(self) -> None:
        self.give_up_slot()
        while self._tickets:
            self._tickets.pop().__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._release()
        if self._session is not None:
            self._admission._leave(self, self._session)
