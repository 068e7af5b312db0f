"""The queues that a child passes before it starts: for its session, its depth and a slot."""

from collections import OrderedDict
from pathlib import Path
from typing import Self

import trio

from .._util.slots import Slots, Ticket, slots_by_depth


class Admission:
    """A supervisor's queues: one for each session, one for each depth, and one for the slots.

    A parent that lends its slot still counts against the limit of its depth. Otherwise every queued
    child would start, only to wait for subagents that are in line behind the other children.
    """

    def __init__(self, max_concurrency: int) -> None:
        self.slots = Slots(max_concurrency)
        self._depths = slots_by_depth(max_concurrency)
        self._sessions: dict[Path, OrderedDict[AdmissionTicket, None]] = {}

    def join(
        self, session: Path | None, parent: "AdmissionTicket | None", extra_limit: Slots | None
    ) -> "AdmissionTicket":
        """Put a child in line. `extra_limit` is one more limit, which the child passes first."""
        depth = 0 if parent is None else parent.depth + 1
        limits = [self._depths[depth]]
        if extra_limit is not None:
            limits.insert(0, extra_limit)
        line = None if session is None else self._sessions.setdefault(session, OrderedDict())
        is_free = not line and all(each.has_room_for(1) for each in (*limits, self.slots))
        ticket = AdmissionTicket(self, session, limits, depth, parent, is_free=is_free)
        if not line:
            ticket.grant_session()
        elif parent is not None:
            for ahead in line:
                if ahead.depth < depth:
                    ahead.skip_limits(parent)
        if line is not None:
            line[ticket] = None
        return ticket

    def leave_session(self, ticket: "AdmissionTicket", session: Path) -> None:
        """Take a child out of a session's line, and give the session to the next child."""
        line = self._sessions[session]
        del line[ticket]
        if line:
            next(iter(line)).grant_session()
        else:
            del self._sessions[session]


class AdmissionTicket:
    """One child's position in the queues, and then its slot. Leaving the block gives up both.

    A child that waits for its session takes no slot, so a sibling can use the slot meanwhile.

    A parent lends its slot while it waits for its subagents. The slot stays in the parent's
    subtree, and comes back from there. So a tree always has a slot, even when all other slots are
    held by children that wait for file descriptors which the tree holds.

    Attributes:
        is_free: When the child joined, it had to wait for no other child to end.
        depth: The number of the child's ancestors.
        has_lent: The child has lent its slot, and must call `take_slot` before it goes on.
    """

    def __init__(
        self,
        admission: Admission,
        session: Path | None,
        limits: list[Slots],
        depth: int,
        lender: "AdmissionTicket | None",
        *,
        is_free: bool,
    ) -> None:
        self.is_free = is_free
        self.depth = depth
        self.has_lent = False
        self._admission = admission
        self._session = session
        self._limits = limits
        self._lender = lender
        self._borrowers: dict[AdmissionTicket, None] = {}  # These subagents have asked for a slot.
        self._lends = False
        self._skips_limits = False
        self._tickets: list[Ticket] = []  # The child has a ticket for each limit it has reached.
        self._slot: Ticket | None = None
        self._has_session = trio.Event()

    async def wait(self) -> None:
        """Wait for the session, for each limit in turn, and for a slot."""
        if not self._has_session.is_set():
            await self._has_session.wait()
        for number in range(len(self._limits)):
            if number == len(self._tickets):
                self._join_next_limit()
            await self._tickets[number].wait()
        await self.take_slot()

    async def take_slot(self) -> None:
        """Wait for a slot, or until the slot is lent again. Several tasks may wait here."""
        slot = self._slot
        if slot is None:
            slot = self._admission.slots.join()
            self._slot = slot
            self._borrow()
        await slot.wait()
        if slot is self._slot:
            self.has_lent = False

    def lend(self, lends: bool) -> None:
        """Say whether the child's subagents may have its slot."""
        self._lends = lends
        self._pass_on()

    def stop_waiting(self) -> None:
        """Neither lend a slot nor wait for one, because the child is ending."""
        self._lends = False
        if self._slot is not None and not self._slot.is_admitted:
            self._drop_slot()

    def step_aside(self) -> None:
        """Give up the slot and the limits. `wait` then joins the end of their lines."""
        self._release()

    def grant_session(self) -> None:
        """Note that no child is ahead on the session, and join the line for the first limit."""
        if not self._has_session.is_set():
            self._join_next_limit()
            self._has_session.set()

    def skip_limits(self, lender: "AdmissionTicket") -> None:
        """Let this child pass the limits, because a subagent of `lender` waits for its session.

        The ancestors of that subagent may fill the limits, and all would then wait for ever.
        """
        self._skips_limits = True
        self._lender = self._lender or lender
        for ticket in self._tickets:
            ticket.admit_now()
        if self._slot is not None:
            self._borrow()

    def _join_next_limit(self) -> None:
        self._tickets.append(self._limits[len(self._tickets)].join())
        if self._skips_limits:
            self._tickets[-1].admit_now()

    def _borrow(self) -> None:
        if self._lender is not None:
            self._lender._add_borrower(self)

    def _add_borrower(self, borrower: "AdmissionTicket") -> None:
        self._borrowers[borrower] = None
        self._pass_on()

    def _remove_borrower(self, borrower: "AdmissionTicket", *, had_slot: bool) -> None:
        """Forget a borrower. If this child has lent its slot, take the borrower's slot back."""
        if borrower not in self._borrowers:
            return
        del self._borrowers[borrower]
        if self.has_lent and had_slot:
            self._slot = self._slot or self._admission.slots.join()
            self._slot.admit_now()
            self.has_lent = False
            self._pass_on()

    def _pass_on(self) -> None:
        """Give this child's slot to the first borrower that waits, if the slot is to be lent."""
        if self._lends and self._borrowers and self._slot is not None:
            if self._slot.is_admitted:
                self._admit_first_borrower()
            self.has_lent = True
            self._drop_slot()

    def _admit_first_borrower(self) -> None:
        for borrower in self._borrowers:
            if borrower._slot is not None and not borrower._slot.is_admitted:
                borrower._slot.admit_now()
                return

    def _drop_slot(self) -> None:
        if self._slot is not None:
            self._slot.__exit__()
            self._slot = None

    def _release(self) -> None:
        if self._lender is not None:
            had_slot = self._slot is not None and self._slot.is_admitted
            self._lender._remove_borrower(self, had_slot=had_slot)
        self.has_lent = False
        self._drop_slot()
        while self._tickets:
            self._tickets.pop().__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._release()
        if self._session is not None:
            self._admission.leave_session(self, self._session)
