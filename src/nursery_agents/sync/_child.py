"""A child, its events and a conversation, for blocking code."""

from collections.abc import Callable
from functools import partial
from typing import Self

from .._child import handle, streams
from .._child.streams import DEFAULT_BUFFER_BYTES
from .._fronts.reader import read_events
from .._fronts.views import ChildView, front_of
from .._supervisor import conversation
from .._values.events import Event
from .._values.result import Result
from .._values.task import AnswerT
from ._inbox import current_inbox
from ._waiting import Forwarding, Iteration, call, call_now, call_to_end


@front_of(streams.EventStream, "nursery_agents.sync")
class EventStream(Iteration[Event]):
    def __init__(self, stream: streams.EventStream) -> None:
        super().__init__(read_events(stream))
        self._stream = stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        call_now(self._stream._buffer.discard)
        self._reader.ready.clear()


@front_of(handle.Child, "nursery_agents.sync")
class Child(Forwarding, ChildView[AnswerT]):
    def __init__(
        self, child: handle.Child[AnswerT], early_events: streams.EventStream | None = None
    ) -> None:
        super().__init__(child)
        self._early_events = early_events

    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        early_events = self._early_events

        def subscribe() -> streams.EventStream:
            stream = self._child.events(buffer_bytes=buffer_bytes)
            if early_events is not None:
                stream._buffer.begin_with(early_events._buffer)
            return stream

        return EventStream(call_now(subscribe))

    def wait(self) -> Result[AnswerT]:
        return call(self._child.wait)

    def steer(self, text: str) -> None:
        call(partial(self._child.steer, text))

    def follow_up(self, text: str) -> None:
        call(partial(self._child.follow_up, text))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        call_to_end(self._child.__aexit__)

    def _drop_early_events(self) -> None:
        self._early_events = None


def start_child(spawn: Callable[[], handle.Child[AnswerT]]) -> Child[AnswerT]:
    """Start a child, and keep its events until this thread next waits.

    The child runs at once, and a subscription right after the spawn must still miss nothing.
    """

    def spawn_and_subscribe() -> Child[AnswerT]:
        original = spawn()
        return Child(original, original.events())

    child = call_now(spawn_and_subscribe)
    current_inbox().note_spawn(child)
    return child


@front_of(conversation.Conversation, "nursery_agents.sync")
class Conversation:
    def __init__(self, original: conversation.Conversation) -> None:
        self.session = original.session
        self._conversation = original

    def send(self, text: str) -> Child:
        return start_child(partial(self._conversation.send, text))
