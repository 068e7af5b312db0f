"""The live children of one block, such as a supervisor's or a group's, and their events."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from .._values.events import Event
from .record import ChildRecord
from .streams import Broadcast, EventStream


class BlockEvents:
    """Passes the events of a block's children on to the block's subscribers."""

    def __init__(self) -> None:
        self._broadcast = Broadcast()
        self._is_followed: dict[ChildRecord, bool] = {}
        self._listeners: list[Callable[[ChildRecord, Event], None]] = []

    @property
    def children(self) -> list[ChildRecord]:
        """The block's live children and their subagents, oldest first."""
        return list(self._is_followed)

    def add_listener(self, listener: Callable[[ChildRecord, Event], None]) -> None:
        """Have `listener` called with each event of each later child. It must not raise."""
        self._listeners.append(listener)

    def add(self, child: ChildRecord) -> None:
        """Take in a new child, of which subscribers hear nothing until `follow`."""
        self._is_followed[child] = False

    def remove(self, child: ChildRecord) -> None:
        del self._is_followed[child]

    def follow(self, child: ChildRecord) -> None:
        """Pass on a child's events, from its first."""
        self._is_followed[child] = True
        if self._broadcast.has_subscribers:
            for event in child.timeline.history():
                self._broadcast.publish(event)
        child.timeline.add_listener(self._broadcast.publish)
        for listener in self._listeners:
            listener(child, child.timeline.last_event)
            child.timeline.add_listener(partial(listener, child))

    def subscribe(self, buffer_bytes: int) -> EventStream:
        """Return a stream that begins with a replay of the live children's state changes."""
        followed = (child for child, is_followed in self._is_followed.items() if is_followed)
        history = chain.from_iterable(child.timeline.history() for child in followed)
        return self._broadcast.subscribe(buffer_bytes, history)

    def end(self) -> None:
        self._broadcast.end()
