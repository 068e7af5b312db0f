"""A group, for asyncio."""

from collections.abc import AsyncIterable, Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from .._child.handle import run_to_result
from .._child.streams import DEFAULT_BUFFER_BYTES
from .._fronts.views import GroupView, front_of
from .._supervisor import group
from .._values.result import Result
from .._values.task import AnswerT, Task
from ._child import Child, EventStream
from ._map import Results, open_map
from ._waiting import Forwarding, call, call_now


@front_of(group.Group, "nursery_agents.aio")
class Group(Forwarding, GroupView):
    @property
    def children(self) -> tuple[Child[Any], ...]:
        return tuple(map(Child, call_now(lambda: self._group.children)))

    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        return Child(call_now(lambda: self._group.spawn(task)))

    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        return await call(lambda: run_to_result(self._group.spawn(task)))

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str] | AsyncIterable[Task[AnswerT] | str],
        *,
        limit: int | None = None,
        ordered: bool = False,
        max_failures: int | None = None,
        keep_going: bool = False,
        stop_on_setup_error: bool = False,
    ) -> AbstractAsyncContextManager[Results[AnswerT]]:
        original = partial(
            self._group.map,
            limit=limit,
            ordered=ordered,
            max_failures=max_failures,
            keep_going=keep_going,
            stop_on_setup_error=stop_on_setup_error,
        )
        return open_map(original, tasks)

    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        return EventStream(call_now(partial(self._group.events, buffer_bytes=buffer_bytes)))
