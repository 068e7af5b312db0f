"""The supervisor, for blocking code."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal

from .._child.handle import run_to_result
from .._child.streams import DEFAULT_BUFFER_BYTES
from .._fronts.views import SupervisorView, front_of
from .._supervisor import supervisor
from .._supervisor.core import open_core
from .._values.policies import Budget, Retries
from .._values.result import Result
from .._values.sandbox import SandboxChoice
from .._values.task import AnswerT, Task
from .._values.timeouts import Timeouts
from ..runners import ChildRunner
from ._child import Child, Conversation, EventStream, start_child
from ._group import Group
from ._map import Results, open_map
from ._user_code import refuse_async_call, without_async_functions
from ._waiting import Forwarding, NeedsWith, call, call_now


@front_of(supervisor.Supervisor, "nursery_agents.sync")
class Supervisor(Forwarding, SupervisorView):
    @property
    def children(self) -> tuple[Child[Any], ...]:
        return tuple(map(Child, call_now(lambda: self._supervisor.children)))

    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        return start_child(lambda: self._supervisor.spawn(without_async_functions(task)))

    def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        return call(lambda: run_to_result(self._supervisor.spawn(without_async_functions(task))))

    def attach(self, child: str) -> Child:
        return Child(call(partial(self._supervisor.attach, child)))

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str],
        *,
        limit: int | None = None,
        ordered: bool = False,
        max_failures: int | None = None,
        keep_going: bool = False,
        stop_on_setup_error: bool = False,
        batch: str = "default",
        resume: bool = False,
        retry_failed: bool = False,
        changed: Literal["rerun", "keep"] = "rerun",
    ) -> AbstractContextManager[Results[AnswerT]]:
        original = partial(
            self._supervisor.map,
            limit=limit,
            ordered=ordered,
            max_failures=max_failures,
            keep_going=keep_going,
            stop_on_setup_error=stop_on_setup_error,
            batch=batch,
            resume=resume,
            retry_failed=retry_failed,
            changed=changed,
        )
        return open_map(original, tasks)

    def group(
        self,
        name: str,
        *,
        limit: int | None = None,
        budget: Budget | None = None,
        priority: int = 0,
        resume: bool = False,
        retry_failed: bool = False,
        changed: Literal["rerun", "keep"] = "rerun",
    ) -> AbstractContextManager[Group]:
        original = partial(
            self._supervisor.group,
            name,
            limit=limit,
            budget=budget,
            priority=priority,
            resume=resume,
            retry_failed=retry_failed,
            changed=changed,
        )
        return NeedsWith(call_now(original), Group)

    def drain(self, timeout: float) -> None:
        call(partial(self._supervisor.drain, timeout))

    @supervisor._with_keywords_of(Task[str])
    def conversation(self, **fields: Any) -> AbstractContextManager[Conversation]:
        block = call_now(partial(self._supervisor.conversation, **fields))
        without_async_functions(Task("a turn", **fields))
        return NeedsWith(block, Conversation)

    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        return EventStream(call_now(partial(self._supervisor.events, buffer_bytes=buffer_bytes)))


@front_of(supervisor.open_supervisor, "nursery_agents.sync")
def open_supervisor(
    *,
    max_concurrency: int = 8,
    runner: ChildRunner | None = None,
    timeouts: Timeouts | None = None,
    store: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    retries: Retries | None = None,
    provider_wait: float = 0,
    sandbox: SandboxChoice = None,
) -> AbstractContextManager[Supervisor]:
    block = open_core(
        max_concurrency=max_concurrency,
        runner=runner,
        timeouts=timeouts,
        store=store,
        budget=budget,
        retries=retries,
        provider_wait=provider_wait,
        sandbox=sandbox,
        call_async=refuse_async_call,
    )
    return NeedsWith(block, lambda core: Supervisor(supervisor.Supervisor(core)))
