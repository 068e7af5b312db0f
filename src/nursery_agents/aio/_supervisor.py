"""The supervisor, for asyncio."""

import os
from collections.abc import AsyncIterable, Iterable
from contextlib import AbstractAsyncContextManager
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
from ._child import Child, Conversation, EventStream
from ._group import Group
from ._map import Results, open_map
from ._user_code import call_async_on
from ._waiting import Forwarding, NeedsAsyncWith, call, call_now, running_loop


@front_of(supervisor.Supervisor, "nursery_agents.aio")
class Supervisor(Forwarding, SupervisorView):
    @property
    def children(self) -> tuple[Child[Any], ...]:
        return tuple(map(Child, call_now(lambda: self._supervisor.children)))

    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        return Child(call_now(lambda: self._supervisor.spawn(task)))

    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        return await call(lambda: run_to_result(self._supervisor.spawn(task)))

    async def attach(self, child: str) -> Child:
        return Child(await call(partial(self._supervisor.attach, child)))

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str] | AsyncIterable[Task[AnswerT] | str],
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
    ) -> AbstractAsyncContextManager[Results[AnswerT]]:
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
    ) -> AbstractAsyncContextManager[Group]:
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
        return NeedsAsyncWith(call_now(original), Group)

    async def drain(self, timeout: float) -> None:  # noqa: ASYNC109 (the timeout raises nothing)
        await call(partial(self._supervisor.drain, timeout))

    @supervisor._with_keywords_of(Task[str])
    def conversation(self, **fields: Any) -> AbstractAsyncContextManager[Conversation]:
        block = call_now(partial(self._supervisor.conversation, **fields))
        return NeedsAsyncWith(block, Conversation)

    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        return EventStream(call_now(partial(self._supervisor.events, buffer_bytes=buffer_bytes)))


@front_of(supervisor.open_supervisor, "nursery_agents.aio")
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
) -> AbstractAsyncContextManager[Supervisor]:
    block = open_core(
        max_concurrency=max_concurrency,
        runner=runner,
        timeouts=timeouts,
        store=store,
        budget=budget,
        retries=retries,
        provider_wait=provider_wait,
        sandbox=sandbox,
        call_async=partial(call_async_on, running_loop()),
    )
    return NeedsAsyncWith(block, lambda core: Supervisor(supervisor.Supervisor(core)))
