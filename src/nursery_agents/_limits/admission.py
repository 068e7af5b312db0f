"""Whose turn it is: on a session, among the children of its depth, and then for a slot."""

from collections import OrderedDict
from pathlib import Path
from typing import Self

import trio

from .._util.slots import Slots, Ticket, slots_by_depth


class Admission:
    """A parent that lends its slot keeps its place at its depth. Otherwise the whole queue would
    start, each child only to wait for subagents that are in line behind the rest.
    """

    def __init__(self, max_concurrency: int) -> None:
        self._slots = Slots(max_concurrency)
        self._depths = slots_by_depth(max_concurrency)
        self._sessions: dict[Path, OrderedDict[AdmissionTicket, None]] = {}

    def join(
        self, session: Path | None, parent: "AdmissionTicket | None", gate: Slots | None
    ) -> "AdmissionTicket":
        """`gate` is one more limit, which comes first."""
        depth = 0 if parent is None else parent._depth + 1
        gates = [*filter(None, [gate]), self._depths[depth]]
        place = AdmissionTicket(self, session, gates, depth, parent)
        if session is not None:
            line = self._sessions.setdefault(session, OrderedDict())
            for ahead in line if parent else ():
                if ahead._depth < depth:
                    ahead._hurry(parent)
            line[place] = None
        if session is None or len(self._sessions[session]) == 1:
            place.is_free = all(each.has_room_for(1) for each in (*gates, self._slots))
            place._join()
        return place

    def _leave(self, place: "AdmissionTicket", session: Path) -> None:
        line = self._sessions[session]
        del line[place]
        if line:
            next(iter(line))._join()
        else:
            del self._sessions[session]


class AdmissionTicket:
    """One that waits for its session takes no slot, which a sibling can use meanwhile.

    A slot that is lent stays in the lender's subtree, and comes back from there. So a tree always
    has one, also when all others are held by children that wait for the tree's descriptors.

    Attributes:
        is_free: It has to wait for no other child to end.
        has_lent: It must `take_slot` before it goes on.
    """

    def __init__(
        self,
        admission: Admission,
        session: Path | None,
        gates: list[Slots],
        depth: int,
        lender: "AdmissionTicket | None",
    ) -> None:
        self.is_free = self.has_lent = False
        self._admission = admission
        self._session = session
        self._gates = gates
        self._depth = depth
        self._lender = lender
        self._borrowers: dict[AdmissionTicket, None] = {}  # Those that have asked for a slot.
        self._lends = self._is_hurried = False
        self._tickets: list[Ticket] = []  # For the gates that it has come to.
        self._slot: Ticket | None = None
        self._has_session = trio.Event()

    async def wait(self) -> None:
        if not self._has_session.is_set():
            await self._has_session.wait()
        for number in range(len(self._gates)):
            if number == len(self._tickets):
                self._join_next_gate()
            await self._tickets[number].wait()
        await self.take_slot()

    async def take_slot(self) -> None:
        """It ends early if the slot is lent again. Several tasks may wait in this."""
        if (slot := self._slot) is None:
            slot = self._slot = self._admission._slots.join()
            self._borrow()
        await slot.wait()
        if slot is self._slot:
            self.has_lent = False

    def lend(self, lends: bool) -> None:
        """Say whether its subagents may have its slot."""
        self._lends = lends
        self._pass_on()

    def stop_waiting(self) -> None:
        self._lends = False
        if self._slot is not None and not self._slot.is_admitted:
            self._drop_slot()

    async def step_aside(self, seconds: float) -> None:
        """Give up all but the session, and then join the end of the line."""
        self._release()
        await trio.sleep(seconds)
        await self.wait()

    def _join(self) -> None:
        if not self._has_session.is_set():
            self._join_next_gate()
            self._has_session.set()

    def _join_next_gate(self) -> None:
        self._tickets.append(self._gates[len(self._tickets)].join())
        if self._is_hurried:
            self._tickets[-1].admit_now()

    def _hurry(self, lender: "AdmissionTicket | None") -> None:
        """A subagent waits for this one's turn on a session, and its ancestors fill the gates."""
        self._is_hurried, self._lender = True, self._lender or lender
        for ticket in self._tickets:
            ticket.admit_now()
        if self._slot is not None:
            self._borrow()

    def _borrow(self) -> None:
        if self._lender is not None:
            self._lender._borrowers[self] = None
            self._lender._pass_on()

    def _pass_on(self) -> None:
        if self._lends and self._borrowers and self._slot is not None:
            wanted = (b._slot for b in self._borrowers if b._slot and not b._slot.is_admitted)
            if self._slot.is_admitted and (first := next(wanted, None)):
                first.admit_now()
            self.has_lent = True
            self._drop_slot()

    def _be_repaid(self) -> None:
        self._slot = self._slot or self._admission._slots.join()
        self._slot.admit_now()
        self.has_lent = False
        self._pass_on()

    def _drop_slot(self) -> None:
        if self._slot is not None:
            self._slot.__exit__()
            self._slot = None

    def _release(self) -> None:
        if (lender := self._lender) is not None and self in lender._borrowers:
            del lender._borrowers[self]
            if lender.has_lent and self._slot is not None and self._slot.is_admitted:
                lender._be_repaid()
        self.has_lent = False
        self._drop_slot()
        while self._tickets:
            self._tickets.pop().__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._release()
        if self._session is not None:
            self._admission._leave(self, self._session)
