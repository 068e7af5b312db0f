"""A limit that admits strictly in the order of asking."""

from collections import OrderedDict

import trio


class Slots:
    """Like `trio.CapacityLimiter`, but a place in line is taken without a checkpoint.

    Trio runs the tasks of one batch in any order. So the line is joined before a task starts,
    and each holder wakes before the next is admitted.
    """

    def __init__(self, total: int) -> None:
        self._free = total
        self._line: OrderedDict[Ticket, None] = OrderedDict()
        self._waking: Ticket | None = None

    @property
    def has_room(self) -> bool:
        """Whether one who joins now is admitted without a holder having to leave."""
        return self._free > len(self._line)

    def join(self) -> "Ticket":
        ticket = Ticket(self)
        self._line[ticket] = None
        self._admit_next()
        return ticket

    def _admit_next(self) -> None:
        if self._waking is None and self._free and self._line:
            self._free -= 1
            self._waking, _ = self._line.popitem(last=False)
            self._waking._admitted.set()

    def _woke(self, ticket: "Ticket") -> None:
        if self._waking is ticket:
            self._waking = None
        self._admit_next()

    def _leave(self, ticket: "Ticket") -> None:
        if ticket in self._line:
            del self._line[ticket]
        else:
            self._free += 1
        self._woke(ticket)


class Ticket:
    """A place in line, and then a slot. Leaving its `with` block gives up either."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._admitted = trio.Event()
        self._released = False

    async def wait(self) -> None:
        await self._admitted.wait()
        self._slots._woke(self)

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._released:
            self._released = True
            self._slots._leave(self)
