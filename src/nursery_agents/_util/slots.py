"""A limit on concurrency that admits strictly in the order of asking."""

from collections import OrderedDict, defaultdict
from functools import partial

import trio


class Slots:
    """A fixed number of slots, and the line of tickets that wait for them.

    Unlike `trio.CapacityLimiter`, the line is joined without a checkpoint. Trio runs the tasks
    that are ready in any order, so a caller joins the line before starting its task, and each
    admitted ticket's task must wake before the next ticket is admitted.
    """

    def __init__(self, total: int) -> None:
        self._total = total
        self._free = total  # Negative after an admission out of turn for which there was no room.
        self._wanted_by_line = 0
        self._line: OrderedDict[Ticket, None] = OrderedDict()
        self._waking: Ticket | None = None  # Admitted, but its task has not run since.

    @property
    def is_unused(self) -> bool:
        """Whether no ticket holds a slot or waits for one."""
        return self._free == self._total and not self._line

    def has_room_for(self, count: int) -> bool:
        """Whether a new ticket for `count` slots would be admitted without any holder leaving."""
        return self._free >= self._wanted_by_line + count

    def join(self, count: int = 1) -> "Ticket":
        """Put a ticket for `count` slots at the end of the line."""
        return self._add(Ticket(self, count))

    def overdraw(self, count: int) -> "Ticket":
        """Take slots at once, even beyond the total. The tickets in line then wait longer."""
        ticket = self.join(count)
        ticket.admit_now()
        return ticket

    # The next three methods are for `Ticket`.

    def admit_out_of_turn(self, ticket: "Ticket") -> None:
        """Admit a ticket that is still in line, whether or not there is room."""
        if ticket in self._line:
            self._admit(ticket)
        self.note_awake(ticket)

    def note_awake(self, ticket: "Ticket") -> None:
        """Note that the ticket's task no longer waits, so that the next ticket may be admitted."""
        if self._waking is ticket:
            self._waking = None
        self._admit_next()

    def release(self, ticket: "Ticket") -> None:
        """Take a ticket out of the line or, if the ticket was admitted, free its slots."""
        if ticket in self._line:
            del self._line[ticket]
            self._wanted_by_line -= ticket.count
        else:
            self._free += ticket.count
        self.note_awake(ticket)

    def _add(self, ticket: "Ticket") -> "Ticket":
        self._line[ticket] = None
        self._wanted_by_line += ticket.count
        self._admit_next()
        return ticket

    def _admit_next(self) -> None:
        if self._waking is None and self._line:
            first = self._first_in_line()
            if first is not None and self._free >= first.count:
                self._waking = first
                self._admit(first)

    def _first_in_line(self) -> "Ticket | None":
        return next(iter(self._line))

    def _admit(self, ticket: "Ticket") -> None:
        del self._line[ticket]
        self._wanted_by_line -= ticket.count
        self._free -= ticket.count
        ticket.mark_admitted()


class Ticket:
    """A request for slots, which first waits in line and then holds the slots.

    Leaving the ticket's `with` block leaves the line or frees the slots.

    Attributes:
        count: How many slots the ticket is for.
    """

    def __init__(self, slots: Slots, count: int) -> None:
        self.count = count
        self._slots = slots
        self._is_admitted = False
        self._admission: trio.Event | None = None  # Most tickets are admitted before any wait.
        self._is_released = False

    @property
    def is_admitted(self) -> bool:
        """Whether the wait is over, because the ticket was admitted or released."""
        return self._is_admitted

    async def wait(self) -> None:
        """Wait until the ticket is admitted or released."""
        try:
            if self._is_admitted:
                await trio.lowlevel.checkpoint()
            else:
                if self._admission is None:
                    self._admission = trio.Event()
                await self._admission.wait()
        finally:
            self._slots.note_awake(self)

    def admit_now(self) -> None:
        """Take the slots at once, whether or not there is room."""
        self._slots.admit_out_of_turn(self)

    def mark_admitted(self) -> None:
        """End the wait. Only `Slots` calls this, once the slots are counted as taken."""
        self._is_admitted = True
        if self._admission is not None:
            self._admission.set()
            self._admission = None

    def release(self) -> None:
        """Leave the line, or free the slots. Only the first call counts."""
        if not self._is_released:
            self._is_released = True
            self.mark_admitted()  # Another task may still be waiting on this ticket.
            self._slots.release(self)

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()


def slots_by_depth(total: int) -> dict[int, Slots]:
    """Make separate slots for each depth of subagents.

    With one set of slots, parents that wait for their subagents could hold every slot that those
    subagents need.
    """
    return defaultdict(partial(Slots, total))
