"""A child, its events and a conversation, for asyncio."""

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
from ._waiting import Forwarding, Iteration, call, call_now, call_to_end


@front_of(streams.EventStream, "nursery_agents.aio")
class EventStream(Iteration[Event]):
    def __init__(self, stream: streams.EventStream) -> None:
        super().__init__(read_events(stream))
        self._stream = stream

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        call_now(self._stream._buffer.discard)
        self._reader.ready.clear()


@front_of(handle.Child, "nursery_agents.aio")
class Child(Forwarding, ChildView[AnswerT]):
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        return EventStream(call_now(partial(self._child.events, buffer_bytes=buffer_bytes)))

    async def wait(self) -> Result[AnswerT]:
        return await call(self._child.wait)

    async def steer(self, text: str) -> None:
        await call(partial(self._child.steer, text))

    async def follow_up(self, text: str) -> None:
        await call(partial(self._child.follow_up, text))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await call_to_end(self._child.__aexit__)


@front_of(conversation.Conversation, "nursery_agents.aio")
class Conversation:
    def __init__(self, original: conversation.Conversation) -> None:
        self.session = original.session
        self._conversation = original

    def send(self, text: str) -> Child:
        return Child(call_now(partial(self._conversation.send, text)))
