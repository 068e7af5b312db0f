"""A limit that admits strictly in the order of asking."""

from collections import OrderedDict, defaultdict
from functools import partial

import trio


class Slots:
    """Like `trio.CapacityLimiter`, but a place in line is taken without a checkpoint.

    Trio runs the tasks of one batch in any order. So the line is joined before a task starts,
    and each holder wakes before the next is admitted.
    """

    def __init__(self, total: int) -> None:
        self._free = self._total = total
        self._asked = 0
        self._line: OrderedDict[Ticket, None] = OrderedDict()
        self._waking: Ticket | None = None

    @property
    def is_unused(self) -> bool:
        return self._free == self._total and not self._line

    def has_room_for(self, count: int) -> bool:
        """Whether one who joins now is admitted without a holder having to leave."""
        return self._free >= self._asked + count

    def join(self, count: int = 1) -> "Ticket":
        ticket = Ticket(self, count)
        self._line[ticket] = None
        self._asked += count
        self._admit_next()
        return ticket

    def overdraw(self, count: int) -> "Ticket":
        """Take slots at once, free or not. Those in line make up for it."""
        (ticket := self.join(count)).admit_now()
        return ticket

    def _admit_next(self) -> None:
        if self._waking is None and self._line and self._free >= next(iter(self._line))._count:
            self._waking, _ = self._line.popitem(last=False)
            self._free -= self._waking._count
            self._asked -= self._waking._count
            self._waking._admitted.set()

    def _admit_out_of_turn(self, ticket: "Ticket") -> None:
        if ticket in self._line:
            del self._line[ticket]
            self._free -= ticket._count
            self._asked -= ticket._count
            ticket._admitted.set()
        self._woke(ticket)

    def _woke(self, ticket: "Ticket") -> None:
        if self._waking is ticket:
            self._waking = None
        self._admit_next()

    def _leave(self, ticket: "Ticket") -> None:
        if ticket in self._line:
            del self._line[ticket]
            self._asked -= ticket._count
        else:
            self._free += ticket._count
        self._woke(ticket)


class Ticket:
    """A place in line, and then a slot. Leaving its `with` block gives up either."""

    def __init__(self, slots: Slots, count: int) -> None:
        self._slots = slots
        self._count = count
        self._admitted = trio.Event()
        self._released = False

    @property
    def is_admitted(self) -> bool:
        return self._admitted.is_set()

    async def wait(self) -> None:
        try:
            await self._admitted.wait()
        finally:
            self._slots._woke(self)

    def admit_now(self) -> None:
        """Whether there is room or not."""
        self._slots._admit_out_of_turn(self)

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._released:
            self._released = True
            self._admitted.set()  # For another task that waits on it.
            self._slots._leave(self)


def slots_by_depth(total: int) -> dict[int, Slots]:
    """So that parents, and those who wait for them, cannot hold all that subagents need."""
    return defaultdict(partial(Slots, total))
