"""The public face of a group: a nursery of children with its own limit, budget and record."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child, run_to_result
from .._child.streams import DEFAULT_BUFFER_BYTES, EventStream
from .._util.public import public_in
from .._util.scopes import protected_context
from .._values.result import Result
from .._values.task import AnswerT, Task, as_task
from .._values.usage import Usage
from .group_accounts import GroupAccount
from .group_block import GroupBlock
from .map import default_window, feed_block, require_tasks
from .map_policy import MapOptions
from .map_results import Results


@public_in("nursery_agents")
class Group:
    """Children that share a limit, a budget and a batch. Get one from `Supervisor.group`."""

    def __init__(self, block: GroupBlock, account: GroupAccount) -> None:
        self._block = block
        self._account = account

    def __repr__(self) -> str:
        return f"<Group {self.name!r}>"

    @property
    def name(self) -> str:
        """The group's name in events, and its batch's name in the store."""
        return self._block.name

    @property
    def children(self) -> tuple[Child[Any], ...]:
        """This block's children that have no result yet, subagents too, oldest first."""
        return tuple(map(self._block.core.children.handle_of, self._block.events.children))

    @property
    def usage(self) -> Usage:
        """All that counts against the budget: what every block with this name has used so far.

        With a store, that includes the blocks of earlier programs.
        """
        return self._account.spent

    @enable_ki_protection
    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        """Queue a child in this group, and return its handle at once.

        In a group that resumes, a step that has finished before gets its stored result instead.

        Raises:
            SupervisorClosedError: This block has ended, or the supervisor has been shut down.
            ValueError: The task is to be detached.
        """
        return self._block.core.children.handle_of(self._block.spawn_step(as_task(task)))

    @enable_ki_protection
    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        """Do `spawn`, and wait for the result, which may be a failure.

        Cancelling this cancels the child, and waits for its teardown.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        return await run_to_result(self.spawn(task))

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
        """Do `Supervisor.map` in this group, which has the name and says how to resume.

        Args:
            limit: How many tasks may be queued, running or waiting to be taken. Default: twice as
                many as may run at once, or four times if the map is ordered.
        """
        self._block.require_open()
        require_tasks(tasks)
        if limit is None:
            slots = self._block.core.options.max_concurrency
            at_once = min(slots, self._account.limits.limit or slots)
            # A freed slot goes to a child that is already queued, so the map keeps some queued.
            limit = max(2 * at_once, default_window(at_once, ordered=ordered))
        options = MapOptions(
            limit=limit,
            ordered=ordered,
            max_failures=max_failures,
            keep_going=keep_going,
            stop_on_bad_key=stop_on_setup_error,
            stop_on_setup_error=stop_on_setup_error,
        )
        return feed_block(self._block, tasks, options)

    @enable_ki_protection
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        """Subscribe to this block's children, after a replay of the live children's state changes.

        The stream ends when this block does. A step that gets a stored result has no events.
        """
        return self._block.events.subscribe(buffer_bytes)


@protected_context
async def open_group(opening: AbstractAsyncContextManager[GroupBlock]) -> AsyncIterator[Group]:
    async with opening as block:
        account = block.core.accounts.find(block.name)
        assert account is not None
        yield Group(block, account)
