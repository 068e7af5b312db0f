"""Events on their way to subscribers, who can never hold a child up."""

import time
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Final, Self

import trio
from trio.lowlevel import enable_ki_protection

from .._util.errors import require_count
from .._util.public import public_in
from .._util.scopes import protected_exit
from .._values import events
from .._values.sizes import weigh_event

DEFAULT_BUFFER_BYTES: Final = 16 * 1024 * 1024
# This is enough for some 50,000 children. A supervisor can outlive any buffer, so even changes of
# state need a limit.
MAX_UNREAD_STATE_CHANGES: Final = 250_000
_BACKLOG: Final = 256


class _Buffer:
    """The events that one subscriber has not read yet."""

    def __init__(self, buffer_bytes: int, history: Iterable[events.Event]) -> None:
        self._room = require_count("buffer_bytes", buffer_bytes)
        self._queue = deque((event, 0) for event in history)
        self._state_changes = sum(
            1 for event, _ in self._queue if type(event) is events.StateChanged
        )
        self._gaps: dict[str, events.Missed] = {}
        self._readers = trio.lowlevel.ParkingLot()
        self._ended = False

    def offer(self, event: events.Event, weight: int) -> None:
        """Keep an event if there is room for its `weight` in bytes, and otherwise count it."""
        if self._ended:
            return
        if self._state_changes >= MAX_UNREAD_STATE_CHANGES:
            self._count_as_missed(event, "", events.Labels())
        elif isinstance(event, events.StateChanged):
            self._state_changes += 1
            self._append(event, 0)
        elif self._room > 0:
            self._append(event, weight)
        else:
            self._count_as_missed(event, event.child_id, events.Labels(event.key, event.group))

    def begin_with(self, earlier: "_Buffer") -> None:
        """Replace a new buffer's replay with what an earlier subscription has collected."""
        has_ended = self._ended
        self._ended = False
        self._queue.clear()
        self._state_changes = 0
        for event, weight in earlier._queue:
            self.offer(event, weight)
        self._ended = has_ended

    def _append(self, event: events.Event, weight: int) -> None:
        self._gaps.pop(event.child_id, None)
        self._queue.append((event, weight))
        self._room -= weight
        if self._readers:
            self._readers.unpark_all()

    def _count_as_missed(self, event: events.Event, child_id: str, labels: events.Labels) -> None:
        gap = self._gaps.get(child_id)
        if gap is None:
            gap = events.Missed(child_id=child_id, at=time.time(), counts={})
            labels.put_on(gap)
            self._append(gap, 0)
            self._gaps[child_id] = gap
        gap.counts[event.type] = gap.counts.get(event.type, 0) + 1

    def end(self) -> None:
        self._ended = True
        self._readers.unpark_all()

    def discard(self) -> None:
        self.end()
        self._queue.clear()

    async def take(self) -> events.Event | None:
        """Return the next event, or None once the buffer has ended and is empty."""
        # A runner delivers hundreds of events per turn of the loop. A reader that took one
        # per turn would fall behind however fast it was, so a backlog is read without yielding.
        if len(self._queue) > _BACKLOG:
            await trio.lowlevel.checkpoint_if_cancelled()
        elif self._queue or self._ended:
            await trio.lowlevel.checkpoint()
        while not self._queue:
            if self._ended:
                return None
            await self._readers.park()
        return self._pop()

    def take_ready(self, most: int) -> list[events.Event]:
        """Return up to `most` of the next events, without waiting."""
        return [self._pop() for _ in range(min(most, len(self._queue)))]

    def _pop(self) -> events.Event:
        event, weight = self._queue.popleft()
        self._room += weight
        if isinstance(event, events.StateChanged):
            self._state_changes -= 1
        elif self._gaps.get(event.child_id) is event:
            del self._gaps[event.child_id]
        return event


@public_in("nursery_agents")
class EventStream:
    """One subscription: enter it with `async with`, and read it with `async for`.

    A stream collects events from the moment that it is made. While its buffer is full it keeps
    only state changes, and a `Missed` event stands where the other events would have been.
    Cancelling a read loses nothing.
    """

    def __init__(self, buffer: _Buffer) -> None:
        self._buffer = buffer

    async def __aenter__(self) -> Self:
        return self

    @protected_exit
    async def __aexit__(self, *exc_info: object) -> None:
        self._buffer.discard()

    def __aiter__(self) -> Self:
        return self

    @enable_ki_protection
    async def __anext__(self) -> events.Event:
        event = await self._buffer.take()
        if event is None:
            raise StopAsyncIteration
        return event


class Broadcast:
    """Hands each event to every subscriber."""

    def __init__(self) -> None:
        # A WeakSet is unfit: its callback is Python code, and a Ctrl-C that strikes there is lost.
        self._buffers: set[weakref.ref[_Buffer]] = set()
        self._ended = False

    @property
    def has_subscribers(self) -> bool:
        return bool(self._buffers)

    def subscribe(self, buffer_bytes: int, history: Iterable[events.Event]) -> EventStream:
        buffer = _Buffer(buffer_bytes, history)
        if self._ended:
            buffer.end()
        else:
            self._buffers.add(weakref.ref(buffer, self._buffers.discard))
        return EventStream(buffer)

    def publish(self, event: events.Event) -> None:
        if self._buffers:
            weight = weigh_event(event)
            for buffer in self._live_buffers():
                buffer.offer(event, weight)

    def end(self) -> None:
        self._ended = True
        for buffer in self._live_buffers():
            buffer.end()

    def _live_buffers(self) -> list[_Buffer]:
        buffers = [reference() for reference in self._buffers.copy()]
        return [buffer for buffer in buffers if buffer is not None]
