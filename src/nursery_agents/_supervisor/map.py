"""Fan-out: reading tasks lazily, and starting a child for each task that has no stored result."""

from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, Final

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .._persistence.batch_run import Planned
from .._util.scopes import open_transparent_nursery, protected_context
from .._values.identity import Membership
from .._values.result import Result
from .._values.task import Task, as_task, is_put_off
from .core import SupervisorCore
from .group_block import BatchOptions, GroupBlock, open_group_block
from .map_children import MapChildren, Pending
from .map_policy import MapOptions, StopPolicy
from .map_results import ResultQueue, Results, Stop
from .tasks_of_results import TasksOfResults

Tasks = Iterable[Task[Any] | str] | AsyncIterable[Task[Any] | str]
# A lazy input may be endless, and each task that is taken from it is owed a result. So the search
# for tasks that can run goes only this far past tasks that wait, and past tasks that are blocked.
_MOST_HELD_BACK: Final = 1_000
_MOST_BLOCKED_IN_A_ROW: Final = 50
# An ordered map reads this many times the concurrency, so that a slow task does not idle the rest.
_ORDERED_WINDOW: Final = 4


class PlainInput:
    """Marks an async input that only passes on a plain iterable, and so never awaits a result."""


def require_tasks(tasks: object) -> None:
    if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable | AsyncIterable):
        raise TypeError(f"map takes an iterable of tasks, not a {type(tasks).__name__}")


def default_window(at_once: int, *, ordered: bool) -> int:
    """Return how many tasks a map reads ahead, if `at_once` of its children may run."""
    return at_once * (_ORDERED_WINDOW if ordered else 1)


def open_map(
    core: SupervisorCore, tasks: Tasks, options: MapOptions, batch: BatchOptions
) -> AbstractAsyncContextManager[Results[Any]]:
    """Return the block of a map that has a batch to itself. A bad argument raises at once."""
    return _open_and_feed(open_group_block(core, batch, None), tasks, options)


@protected_context
async def _open_and_feed(
    opening: AbstractAsyncContextManager[GroupBlock], tasks: Tasks, options: MapOptions
) -> AsyncIterator[Results[Any]]:
    async with opening as block, feed_block(block, tasks, options) as results:
        yield results


@protected_context
async def feed_block(
    block: GroupBlock, tasks: Tasks, options: MapOptions
) -> AsyncIterator[Results[Any]]:
    """Run a child for each task in an open block, and yield the results."""
    async with open_transparent_nursery() as nursery:
        feeder = _Feeder(block, tasks, options, nursery)
        with block.holding_map(feeder.policy.stop):
            try:
                await feeder.begin()
                nursery.start_soon(feeder.feed)
                yield Results(feeder.queue, feeder.why_stopped)
            finally:
                await feeder.abandon()
    feeder.queue.raise_input_error()


class _Feeder:
    """Reads one map's tasks as there is room for them, and gets each task its result.

    A task has a place in the window from the moment that it is read until its result is taken,
    unless the task is held back meanwhile.
    """

    def __init__(
        self, block: GroupBlock, tasks: Tasks, options: MapOptions, nursery: trio.Nursery
    ) -> None:
        core = block.core
        run = block.run
        self.queue = ResultQueue(ordered=options.ordered)
        self.policy = StopPolicy(options, self._stop_reading)
        self._is_list = isinstance(tasks, Sequence)
        self._children = MapChildren(
            block, options, self.queue, self.policy, nursery, may_skip=self._is_list
        )
        self._spawner = core.spawner
        self._services = core.services
        self._tasks = tasks
        self._block = block
        self._membership = Membership(block.name)  # This is for a supervisor with no store.
        self._run = run
        self._planned: deque[Planned] = deque()
        self._is_ordered = options.ordered
        self._may_reuse = block.may_reuse()
        self._resumes_list = run is not None and run.resumes and self._is_list and self._may_reuse
        self._window = trio.Semaphore(options.limit)
        self._for_the_end: list[Pending] = []
        self._passed_over: deque[Pending] = deque()
        self._blocked_in_a_row = 0
        self._left_for_a_resume = 0
        self._feeding = trio.CancelScope()
        self._reading = trio.CancelScope()
        self._has_read_all = False
        self._is_reusing = False  # The last task had a stored result.

    def why_stopped(self) -> Stop | None:
        has_run_all = self._has_taken_all and not self.policy.has_cut_some
        return None if has_run_all else self.policy.explain()

    async def begin(self) -> None:
        if self._run is not None and self._resumes_list:
            assert isinstance(self._tasks, Sequence)
            known_tasks = [self._spawner.restricted(task) for task in self._tasks]
            self._tasks = known_tasks
            self._planned = await self._run.plan(known_tasks)

    @enable_ki_protection
    async def feed(self) -> None:
        input_error = None
        try:
            with self._feeding:
                async with open_transparent_nursery() as backlogs:
                    try:
                        await self._take_all(backlogs)
                    except Exception as error:
                        # Children that are under way cost money, so their results come first.
                        input_error = error
                    await self._take_those_for_the_end(backlogs)
        except Exception as error:
            input_error = input_error or error
        finally:
            self.queue.end_input(input_error)

    async def abandon(self) -> None:
        """Read no more, and end the live children, because the caller has left the block."""
        self._feeding.cancel()
        try:
            await self._children.abandon()
        finally:
            if self.policy.leaves_work or not self._has_taken_all:
                self._block.note_work_left()

    @property
    def _has_taken_all(self) -> bool:
        if isinstance(self._tasks, Sequence):
            return self.queue.numbered + self._left_for_a_resume == len(self._tasks)
        return self._has_read_all and not (self._for_the_end or self._children.backlogs.size)

    def _stop_reading(self) -> None:
        if not self._resumes_list:  # A list is read on, for the results that the store has.
            self._reading.cancel()

    async def _take_all(self, backlogs: trio.Nursery) -> None:
        with self._reading:
            async with aclosing(_read(self._tasks)) as source:
                while not self._has_read_all and self._blocked_in_a_row < _MOST_BLOCKED_IN_A_ROW:
                    if not self._is_list:
                        await self._children.backlogs.wait_until_fewer_than(_MOST_HELD_BACK)
                    await self._take_place()
                    try:
                        await self._take(await anext(source, None), backlogs)
                    except BaseException:
                        self._window.release()
                        raise

    async def _take_place(self) -> None:
        """Take a place in the window. Stored results fill the window without a pause for each."""
        if self._is_reusing and self._window.value:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._window.acquire_nowait()
        else:
            await self._window.acquire()

    async def _take(self, item: Task[Any] | None, backlogs: trio.Nursery) -> None:
        """Use or free the place that has been taken for the next task. None ends the input."""
        if item is None or self._feeding.cancel_called:
            self._has_read_all = item is None
            self._window.release()
            return
        task = self._spawner.restricted(item)
        found: Result[Any] | Membership = self._membership
        if self._run is not None:
            planned = self._planned.popleft() if self._planned else None
            found = await self._run.look_up(task, planned, may_reuse=self._may_reuse)
        self._is_reusing = isinstance(found, Result)
        if isinstance(found, Result):
            if found.changes is not None:
                self._services.get(TasksOfResults).remember(found, task)
            await self._answer_those_passed_over()
            if not self._feeding.cancel_called:  # The caller may have left the block meanwhile.
                self.queue.deliver(self.queue.promise(self._window), found)
            return
        if is_put_off(task):
            self._left_for_a_resume += 1
            self.policy.note_work_left()
            self._window.release()
            return
        pending = await self._children.prepare(task, found)
        if found.blocked_at is not None and self._may_put_off:
            self._for_the_end.append(pending._replace(may_start_streak=True))
            self._window.release()
        else:
            await self._offer(pending, backlogs)

    @property
    def _may_put_off(self) -> bool:
        """Whether a task may wait for the input's end. An async input may wait for its result."""
        is_async = isinstance(self._tasks, AsyncIterable) and not isinstance(
            self._tasks, PlainInput
        )
        if self._is_ordered or is_async:
            return False
        return self._is_list or len(self._for_the_end) < _MOST_HELD_BACK

    async def _take_those_for_the_end(self, backlogs: trio.Nursery) -> None:
        """Run the tasks that have stopped a map before. The latest to have failed run last."""
        self._for_the_end.sort(key=lambda each: each.membership.blocked_at or 0, reverse=True)
        while self._for_the_end:
            await self._window.acquire()
            await self._offer(self._for_the_end.pop(), backlogs)

    async def _offer(self, pending: Pending, backlogs: trio.Nursery) -> None:
        children = self._children
        if children.reason_not_to_run(pending) is None:
            self._blocked_in_a_row = 0
            await self._answer_those_passed_over()
        elif not self._is_list:
            self._blocked_in_a_row += 1
        elif self._is_ordered and self.policy.reason is None:
            self._passed_over.append(pending)
        if children.set_aside(pending, backlogs):
            self._window.release()
        else:
            children.start(pending, self._window)

    async def _answer_those_passed_over(self) -> None:
        """Give results to the blocked tasks before this task, so that an ordered map has no gap."""
        while self._passed_over:
            self._children.spawn(self._passed_over.popleft(), self._window)
            await self._window.acquire()


@disable_ki_protection  # This runs the caller's code, which Ctrl-C must be able to interrupt.
async def _read(tasks: Tasks) -> AsyncGenerator[Task[Any]]:
    if isinstance(tasks, AsyncGenerator):
        async with aclosing(tasks):
            async for task in tasks:
                yield as_task(task)
    elif isinstance(tasks, AsyncIterable):
        async for task in tasks:
            yield as_task(task)
    else:
        for task in tasks:
            yield as_task(task)
