"""A group, for blocking code."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from .._child.handle import run_to_result
from .._child.streams import DEFAULT_BUFFER_BYTES
from .._fronts.views import GroupView, front_of
from .._supervisor import group
from .._values.result import Result
from .._values.task import AnswerT, Task
from ._child import Child, EventStream, start_child
from ._map import Results, open_map
from ._user_code import without_async_functions
from ._waiting import Forwarding, call, call_now


@front_of(group.Group, "nursery_agents.sync")
class Group(Forwarding, GroupView):
    @property
    def children(self) -> tuple[Child[Any], ...]:
        return tuple(map(Child, call_now(lambda: self._group.children)))

    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        return start_child(lambda: self._group.spawn(without_async_functions(task)))

    def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        return call(lambda: run_to_result(self._group.spawn(without_async_functions(task))))

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str],
        *,
        limit: int | None = None,
        ordered: bool = False,
        max_failures: int | None = None,
        keep_going: bool = False,
        stop_on_setup_error: bool = False,
    ) -> AbstractContextManager[Results[AnswerT]]:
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
