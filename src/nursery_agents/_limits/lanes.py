"""Sharing slots among groups of children: by priority, and in turn among equals."""

from collections import OrderedDict, defaultdict
from typing import Final

import attrs

from .._util.slots import Slots, Ticket


@attrs.frozen(eq=False)
class Lane:
    """The line in which one group's children wait. `limit` is how many may be admitted at once."""

    priority: int = 0
    limit: int | None = None


UNGROUPED: Final = Lane()


@attrs.define
class _LaneTickets:
    """The tickets of one lane: those that wait, in order, and the number of those admitted."""

    waiting: OrderedDict[Ticket, None] = attrs.field(factory=OrderedDict)
    admitted: int = 0


class SlotsByLane(Slots):
    """Slots that go to the lane with the highest priority, and in turn among equal lanes.

    A lane's limit is kept here, and not in a line before this line. Otherwise a freed slot would go
    to a lower priority while the lane's next ticket was still on its way here.
    """

    def __init__(self, total: int, *, keeps_limits: bool) -> None:
        super().__init__(total)
        self._keeps_limits = keeps_limits
        self._lane_of: dict[Ticket, Lane] = {}
        self._tickets_of: dict[Lane, _LaneTickets] = defaultdict(_LaneTickets)
        # These are the lanes that could use a slot, by priority. The next to get a slot is first.
        self._turns: dict[int, OrderedDict[Lane, None]] = {}

    def join_lane(self, lane: Lane) -> Ticket:
        """Put a ticket for one slot at the end of a lane."""
        ticket = Ticket(self, 1)
        self._lane_of[ticket] = lane
        self._tickets_of[lane].waiting[ticket] = None
        self._update_turn(lane)
        return self._add(ticket)

    def release(self, ticket: Ticket) -> None:
        lane = self._lane_of.pop(ticket)
        tickets = self._tickets_of[lane]
        if ticket in tickets.waiting:
            del tickets.waiting[ticket]
        else:
            tickets.admitted -= 1
        self._update_turn(lane)
        if not tickets.waiting and not tickets.admitted:
            del self._tickets_of[lane]
        super().release(ticket)

    def _first_in_line(self) -> Ticket | None:
        if not self._turns:
            return None
        lane = next(iter(self._turns[max(self._turns)]))
        return next(iter(self._tickets_of[lane].waiting))

    def _admit(self, ticket: Ticket) -> None:
        lane = self._lane_of[ticket]
        tickets = self._tickets_of[lane]
        del tickets.waiting[ticket]
        tickets.admitted += 1
        self._give_up_turn(lane)
        self._update_turn(lane)
        super()._admit(ticket)

    def _update_turn(self, lane: Lane) -> None:
        """Have a lane keep or take a turn if the lane could use a slot, and otherwise have none."""
        tickets = self._tickets_of[lane]
        is_full = self._keeps_limits and lane.limit is not None and tickets.admitted >= lane.limit
        if tickets.waiting and not is_full:
            self._turns.setdefault(lane.priority, OrderedDict())[lane] = None
        else:
            self._give_up_turn(lane)

    def _give_up_turn(self, lane: Lane) -> None:
        equals = self._turns.get(lane.priority)
        if equals is not None:
            equals.pop(lane, None)
            if not equals:
                del self._turns[lane.priority]
