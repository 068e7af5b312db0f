"""The public face of a supervisor: one nursery, one limit, and the children in them."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child, run_to_result
from .._child.streams import DEFAULT_BUFFER_BYTES, EventStream
from .._util.errors import require_seconds, require_text
from .._util.public import public_in
from .._util.scopes import protected_context
from .._values.policies import Budget, Retries
from .._values.result import Result
from .._values.sandbox import SandboxChoice
from .._values.task import AnswerT, Task, as_task
from .._values.timeouts import Timeouts
from .._values.usage import Usage
from ..runners import ChildRunner
from .conversation import Conversation, open_conversation
from .core import SupervisorCore, open_core
from .group import Group, open_group
from .group_accounts import GroupLimits
from .group_block import BatchOptions, open_group_block
from .map import default_window, open_map, require_tasks
from .map_policy import MapOptions
from .map_results import Results

_Fields = ParamSpec("_Fields")
_T = TypeVar("_T")


def _with_keywords_of(
    task_class: Callable[Concatenate[str, _Fields], object],
) -> Callable[[Callable[..., _T]], Callable[Concatenate[Any, _Fields], _T]]:
    """Tell type checkers that a method takes the keyword arguments of `Task`."""
    return lambda method: method


@public_in("nursery_agents")
class Supervisor:
    """Starts children and owns them. Get one from `open_supervisor`."""

    def __init__(self, core: SupervisorCore) -> None:
        self._core = core

    @property
    def children(self) -> tuple[Child[Any], ...]:
        """The children that have no result yet, subagents too, oldest first."""
        return self._core.children.handles

    @property
    def usage(self) -> Usage:
        """The total so far, of live and finished children."""
        return self._core.children.usage

    @enable_ki_protection
    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        """Queue a child and return its handle at once.

        Called from a child's Python tool, callback or `verify` function, this method starts a
        subagent of that child, and so do `run`, `map` and `conversation`. A subagent lives in its
        parent's nursery, and inherits its parent's restrictions.

        Raises:
            SupervisorClosedError: After `shutdown()`, or once the block has ended.
            ValueError: The task is to be detached, and this supervisor cannot do that.
        """
        self._core.stopping.require_open()
        return self._core.children.handle_of(self._core.spawner.spawn(as_task(task)))

    @enable_ki_protection
    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        """Run one child to its result, which may be a failure.

        Cancelling this cancels the child, and waits for its teardown.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        return await run_to_result(self.spawn(task))

    @enable_ki_protection
    async def attach(self, child: str) -> Child:
        """Return a handle on a stored child, named by its id, the start of its id, or its session.

        The child's events come from its log, from the start. `cancel`, `steer` and `follow_up` go
        to the child's own supervisor. Leaving lets go of the child, and the handle's result then
        says `detached`.

        Raises:
            StoreError: That name fits no child, or several.
        """
        return self._core.children.handle_of(await self._core.spawner.attach(child))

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
        """Run a child per task. The block gets their results, in the order of completion.

        `tasks` is read lazily. If the reading raises, the children under way finish, and their
        results come before the error. `shutdown`, `drain` and the budget end the reading, and
        `Results.stopped` says so.

        Once a provider has no credit, rejects its key, or is out for longer than `provider_wait`,
        no more of its tasks start. The same holds for a model, a repository or a check because of
        which ten tasks in a row have failed. Other tasks go on, and `Results.stopped` says why.

        Leaving the block cancels the remaining children, waits for their teardown, and closes
        `tasks` if it is an async generator.

        Args:
            limit: How many tasks may be queued, running or waiting to be taken. Default:
                `max_concurrency`, or four times that if the map is ordered.
            ordered: Give the results in the order of `tasks`. A slow task holds the others up once
                `limit` is reached.
            max_failures: Once this many have failed or timed out, cancel the queued children and
                let the others finish.
            keep_going: Start more tasks even after ten in a row have failed in the same way.
            stop_on_setup_error: Cancel all children once a key is missing or rejected, a model has
                no price, or no Ray cluster answers.
            batch: The name under which the store keeps these children.
            resume: For a task that this batch has finished, give the stored result. All that this
                program has spent before counts against the supervisor's budget.
            retry_failed: Resume, and run the tasks that failed or timed out too.
            changed: What a resume does with a task that now asks something else. With "keep", a
                task gets the stored result that has its key.

        Raises:
            StoreError: A task to resume is still running, or another program has taken it.
        """
        self._core.stopping.require_open()
        require_tasks(tasks)
        if limit is None:
            limit = default_window(self._core.options.max_concurrency, ordered=ordered)
        options = MapOptions(
            limit=limit,
            ordered=ordered,
            max_failures=max_failures,
            keep_going=keep_going,
            stop_on_bad_key=stop_on_setup_error,
            stop_on_setup_error=stop_on_setup_error,
        )
        of_batch = BatchOptions(
            name=batch, resume=resume, retry_failed=retry_failed, changed=changed
        )
        return open_map(self._core, tasks, options, of_batch)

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
        """Open a nursery of children with its own limit and budget, as a batch of the store.

        Leaving the block normally waits for its children. An exception or a cancellation cancels
        them, and waits for their teardown. Blocks with one name share what the group has spent.
        Those that are open at once also share the limit, the budget and the priority.

        Args:
            name: The name of the group in events, and of its batch in the store.
            limit: How many of the group's children may be past the queue at once. Each depth of
                subagents is counted apart. Default: only `max_concurrency` holds.
            budget: For all that the group and its subagents ever spend. With a store, that
                includes earlier programs. Once it is used up, only this group stops.
            priority: A free slot goes to the group with the highest number, and in turn among
                equals. The children that are in no group count as one group with priority 0.
            resume: A step that had finished when the block was opened gets its stored result.
                Equal steps get their results in the order in which they were spawned.
            retry_failed, changed: As in `map`.

        Raises:
            ValueError: The group is already open with another limit, budget or priority.
            StoreError: The group resumes or has a budget, and another supervisor has it open.
        """
        self._core.stopping.require_open()
        options = BatchOptions(name=name, resume=resume, retry_failed=retry_failed, changed=changed)
        limits = GroupLimits(limit=limit, budget=budget, priority=priority)
        return open_group(open_group_block(self._core, options, limits))

    @_with_keywords_of(Task[str])
    def conversation(self, **fields: Any) -> AbstractAsyncContextManager[Conversation]:
        """Open a temporary session, on which each `send` is a child with these fields of `Task`.

        Between turns, a conversation has no process, slot or timeout. Leaving the block cancels the
        turns that have not ended, waits for their teardown, and removes the session.

        Raises:
            TypeError: For `context`, `on_shutdown`, `images`, `worktree`, or a field of a typed
                answer or of `verify`.
        """
        self._core.stopping.require_open()
        return open_conversation(self._core, fields)

    @enable_ki_protection
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        """Subscribe to all children, after a replay of the live children's state changes.

        The stream ends when the supervisor's block does.
        """
        return self._core.all_events.subscribe(buffer_bytes)

    @enable_ki_protection
    async def drain(self, timeout: float) -> None:  # noqa: ASYNC109 (the timeout raises nothing)
        """Start no more children, give the running ones `timeout` seconds, and then shut down.

        Meanwhile `spawn` still queues children, and the running children may start subagents. At
        the end, all that are queued or still running are cancelled by "drain", so a resume takes
        them up. This returns once each has its result. Cancelling this cancels them at once.
        """
        require_seconds("timeout", timeout)
        core = self._core
        core.stopping.begin_drain()
        try:
            with trio.move_on_after(timeout):
                await core.admission.close()
        finally:
            core.stopping.shut_down("drain")
        for child in list(core.children):
            await child.timeline.finished.wait()
        await trio.lowlevel.checkpoint()

    @enable_ki_protection
    def shutdown(self, initiator: str = "shutdown") -> None:
        """Cancel every child, or let go of it, and take no more. The block's body goes on."""
        self._core.stopping.shut_down(require_text("initiator", initiator))

    @enable_ki_protection
    def kill(self, initiator: str = "shutdown") -> None:
        """`shutdown`, with SIGKILL at once. Results are still stored, and worktrees committed."""
        self.shutdown(initiator)
        self._core.services.kill()


@public_in("nursery_agents")
@protected_context
async def open_supervisor(
    *,
    max_concurrency: int = 8,
    runner: ChildRunner | None = None,
    timeouts: Timeouts | None = None,
    store: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    retries: Retries | None = None,
    provider_wait: float = 0,
    sandbox: SandboxChoice = None,
) -> AsyncIterator[Supervisor]:
    """Open a supervisor. Every child that is spawned in the block ends before the block does.

    Leaving the block normally waits for the children, as a nursery does. An exception, Ctrl-C or an
    outer cancellation cancels them and waits for their teardown; then the exception comes out
    as itself, in no group. A child's failure is a value, and raises nothing here.

    Args:
        max_concurrency: How many children may be past the queue at once.
        runner: What runs the children. Default: `SubprocessRunner()`.
        timeouts: For tasks that do not set their own.
        store: Where to record the children: an SQLite file, which is made if need be and which
            other processes may share. Default: nowhere.
        budget: For all children together. Once it is used up, they end with `budget_exceeded`.
        retries: For tasks that do not set their own. Default: none.
        provider_wait: For how many seconds with no reply from its model a child may wait out its
            provider's rate limit, outage or usage limit. It then goes on in the same conversation
            and folder.
        sandbox: The `sandbox` of each task that has none of its own.

    Raises:
        StoreError: The store cannot be opened.
    """
    async with open_core(
        max_concurrency=max_concurrency,
        runner=runner,
        timeouts=timeouts,
        store=store,
        budget=budget,
        retries=retries,
        provider_wait=provider_wait,
        sandbox=sandbox,
    ) as core:
        yield Supervisor(core)
