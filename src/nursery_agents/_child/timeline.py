"""A child's states and events in order, up to its result, and who is told of them."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import trio

from .._util.logging import LOG
from .._values import events
from .._values.lifecycle import State, StopReason, Transition, advance
from .._values.result import Result
from .streams import Broadcast, EventStream

Watcher = Callable[[events.Event | None], None]


class Timeline:
    """All that moves a child from state to state, and all that publishes its events.

    Attributes:
        finished: Set once the child has its result.
    """

    def __init__(self, child_id: str, queued_at: float, labels: events.Labels) -> None:
        self.transitions: tuple[Transition, ...] = (Transition(State.QUEUED, queued_at),)
        self.result: Result[Any] | None = None
        self.finished = trio.Event()
        self._child_id = child_id
        self._labels = labels
        self._broadcast: Broadcast | None = None  # Few children have subscribers of their own.
        self._published: dict[str, int] = {}
        self._watcher: Watcher | None = None
        self._listeners: tuple[Callable[[events.Event], None], ...] = ()
        self._announce_state()

    @property
    def state(self) -> State:
        return self.transitions[-1].state

    def move(self, state: State) -> None:
        self.transitions = advance(self.transitions, state, time.time())
        self._announce_state()

    def copy_move(self, transition: Transition) -> None:
        """Take a move that another supervisor has made, whose table may be a later version's."""
        self.transitions += (transition,)
        self._announce_state()

    def publish(self, event: events.Event) -> None:
        """Pass on any event but a change of state."""
        self._published[event.type] = self._published.get(event.type, 0) + 1
        self._labels.put_on(event)
        self._send(event)

    def finish(self, result: Result[Any]) -> None:
        """Enter the terminal state, and end the streams."""
        self.result = result
        self._child_id = result.id
        self.transitions = result.transitions
        self._announce_state()
        if self._broadcast is not None:
            self._broadcast.end()
        self.finished.set()

    def subscribe(self, buffer_bytes: int) -> EventStream:
        if self._broadcast is None:
            self._broadcast = Broadcast()
            if self.result is not None:
                self._broadcast.end()
        return self._broadcast.subscribe(buffer_bytes, self.history())

    def set_watcher(self, watcher: Watcher | None) -> None:
        """Have `watcher` called with each event, and with None for a change that has no event."""
        self._watcher = watcher

    def add_listener(self, listener: Callable[[events.Event], None]) -> None:
        """Have `listener` called with each event from now on. The listener must not raise."""
        self._listeners += (listener,)

    def tell_watcher(self) -> None:
        """Announce a change that has no event, such as a new pid."""
        if self._watcher is not None:
            self._watcher(None)

    def history(self) -> Iterator[events.Event]:
        """Yield what a new subscriber is told: the changes of state, and a count of the rest."""
        *earlier, latest = map(self.state_change, self.transitions)
        yield from earlier
        if not latest.state.is_terminal:
            yield latest
        if self._published:
            yield events.Missed(
                child_id=self._child_id, counts=dict(self._published), **self._labels._asdict()
            )
        if latest.state.is_terminal:
            yield latest

    def state_change(
        self, transition: Transition, stop_reason: StopReason | None = None
    ) -> events.StateChanged:
        """Return the event for a transition. `stop_reason` stands in while there is no result."""
        if transition.state.is_terminal and self.result is not None:
            stop_reason = self.result.stop_reason
        return events.StateChanged(
            child_id=self._child_id,
            at=transition.at,
            state=transition.state,
            stop_reason=stop_reason,
            key=self._labels.key,
            group=self._labels.group,
        )

    def _announce_state(self) -> None:
        LOG.debug("child %s is %s", self._child_id, self.state)
        self._send(self.state_change(self.transitions[-1]))

    def _send(self, event: events.Event) -> None:
        self.last_event = event
        if self._broadcast is not None:
            self._broadcast.publish(event)
        if self._watcher is not None:
            self._watcher(event)
        for listener in self._listeners:
            listener(event)
