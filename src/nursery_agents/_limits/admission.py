"""The queues that a child passes before it starts: for its session, its depth and a slot."""

from collections import OrderedDict, defaultdict
from functools import partial
from pathlib import Path
from typing import Self

import trio

from .._util.slots import Slots, Ticket
from .lanes import Lane, SlotsByLane


class Admission:
    """A supervisor's queues: one for each session, one for each depth, and one for the slots.

    A parent that lends its slot still counts against the limit of its depth. Otherwise every queued
    child would start, only to wait for subagents that are in line behind the other children. For
    the same reason, a group's limit holds for each depth apart.

    Attributes:
        is_closed: No top-level child may start any more.
    """

    def __init__(self, max_concurrency: int) -> None:
        self.slots = SlotsByLane(max_concurrency, keeps_limits=False)
        self.depths: dict[int, SlotsByLane] = defaultdict(
            partial(SlotsByLane, max_concurrency, keeps_limits=True)
        )
        self.is_closed = False
        self._at_work: set[AdmissionTicket] = set()  # These top-level children have started.
        self._none_at_work = trio.lowlevel.ParkingLot()
        self._sessions: dict[Path, OrderedDict[AdmissionTicket, None]] = {}

    def join(
        self,
        session: Path | None,
        parent: "AdmissionTicket | None",
        lane: Lane,
        extra_limit: Slots | None,
        *,
        is_ready: bool = True,
    ) -> "AdmissionTicket":
        """Put a child in line.

        Args:
            extra_limit: One more limit, which the child passes first.
            is_ready: False if the child may turn out not to run. Until the child calls `wait`, it
                is then in line only for its session.
        """
        line = None if session is None else self._sessions.setdefault(session, OrderedDict())
        ticket = AdmissionTicket(self, session, lane, extra_limit, parent, is_ready=is_ready)
        if not line:
            ticket.grant_session()
        elif parent is not None:
            for ahead in line:
                if ahead.depth < ticket.depth:
                    ahead.skip_limits(parent)
        if line is not None:
            line[ticket] = None
        return ticket

    def has_room(self, session: Path | None, lane: Lane, extra_limit: Slots | None) -> bool:
        """Return whether a new top-level child is sure to start without another child ending."""
        if self.is_closed or session in self._sessions or lane.limit is not None:
            return False
        limits = filter(None, [extra_limit, self.depths[0], self.slots])
        return all(each.has_room_for(1) for each in limits)

    async def close(self) -> None:
        """Start no more top-level children, and wait until none is at work."""
        self.is_closed = True
        while self._at_work:
            await self._none_at_work.park()

    # The next three methods are for `AdmissionTicket`.

    def begin_work(self, ticket: "AdmissionTicket") -> None:
        self._at_work.add(ticket)

    def end_work(self, ticket: "AdmissionTicket") -> None:
        self._at_work.discard(ticket)
        if not self._at_work:
            self._none_at_work.unpark_all()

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
        depth: The number of the child's ancestors.
        has_lent: The child has lent its slot, and must call `take_slot` before it goes on.
    """

    def __init__(
        self,
        admission: Admission,
        session: Path | None,
        lane: Lane,
        extra_limit: Slots | None,
        lender: "AdmissionTicket | None",
        *,
        is_ready: bool,
    ) -> None:
        self.depth: int = 0 if lender is None else lender.depth + 1
        self.has_lent = False
        self._admission = admission
        self._session = session
        self._lane = lane
        self._extra_limit = extra_limit
        self._is_ready = is_ready
        self._lender = lender
        self._borrowers: dict[AdmissionTicket, None] = {}  # These subagents have asked for a slot.
        self._lends = False
        self._skips_limits = False
        self._tickets: list[Ticket] = []  # The child has a ticket for each limit it has reached.
        self._slot: Ticket | None = None
        self._has_session = False
        self._turn_on_session = None if session is None else trio.Event()
        self._held_by_drain: trio.Event | None = None

    async def wait(self) -> None:
        """Wait until the child may start. Once admission is closed, a top-level child may not."""
        await self.pass_queues()
        if self.depth > 0:
            return
        if self._admission.is_closed and not self._skips_limits:
            self._release()
            self._held_by_drain = trio.Event()
            await self._held_by_drain.wait()
            await self.pass_queues()
        self._admission.begin_work(self)

    async def pass_queues(self) -> None:
        """Wait for the session, for each limit in turn, and for a slot."""
        self._is_ready = True
        if not self._has_session and self._turn_on_session is not None:
            await self._turn_on_session.wait()
        for number in range(1 if self._extra_limit is None else 2):
            if number == len(self._tickets):
                self._join_next_limit()
            await self._tickets[number].wait()
        await self.take_slot()

    async def take_slot(self) -> None:
        """Wait for a slot, or until the slot is lent again. Several tasks may wait here."""
        slot = self._slot
        if slot is None:
            slot = self._admission.slots.join_lane(self._lane)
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

    def end_work(self) -> None:
        """Have no drain wait for the child, whether or not the child keeps its slot."""
        self._admission.end_work(self)

    def grant_session(self) -> None:
        """Note that no child is ahead on the session, and join the line for the first limit."""
        if not self._has_session:
            if self._is_ready:
                self._join_next_limit()
            self._has_session = True
            if self._turn_on_session is not None:
                self._turn_on_session.set()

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
        if self._held_by_drain is not None:
            self._held_by_drain.set()

    def _join_next_limit(self) -> None:
        if self._extra_limit is not None and not self._tickets:
            self._tickets.append(self._extra_limit.join())
        else:
            self._tickets.append(self._admission.depths[self.depth].join_lane(self._lane))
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
            self._slot = self._slot or self._admission.slots.join_lane(self._lane)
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
            self._slot.release()
            self._slot = None

    def _release(self) -> None:
        if self._lender is not None:
            had_slot = self._slot is not None and self._slot.is_admitted
            self._lender._remove_borrower(self, had_slot=had_slot)
        self.has_lent = False
        self._drop_slot()
        while self._tickets:
            self._tickets.pop().release()
        self.end_work()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._release()
        if self._session is not None:
            self._admission.leave_session(self, self._session)
