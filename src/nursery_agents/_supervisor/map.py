"""Fan-out: reading tasks lazily, and starting a child for each task that has no stored result."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from functools import partial
from typing import Any

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .._child.handle import stop_and_wait
from .._child.record import ChildRecord
from .._persistence.batch_run import BatchRun, ResumeOptions
from .._persistence.journal import require_journal
from .._util.scopes import open_transparent_nursery, protected_context
from .._values.identity import Membership
from .._values.result import Result
from .._values.task import Task
from .core import SupervisorCore
from .map_policy import MapOptions, StopPolicy
from .map_results import ResultQueue, Results, Stop
from .spawner import Spawner

Tasks = Iterable[Task[Any] | str] | AsyncIterable[Task[Any] | str]


def open_map(
    core: SupervisorCore, tasks: Tasks, options: MapOptions
) -> AbstractAsyncContextManager[Results[Any]]:
    """Return the block of a map. Raises `ValueError` at once if a resume has no store."""
    resume = None
    if options.resume or options.retry_failed:
        require_journal(core.journal, "resume")
        resume = ResumeOptions(
            retry_failed=options.retry_failed,
            changed=options.changed,
            count_earlier=core.ledger.add_earlier,
        )
    run = None
    if core.journal is not None:
        run = BatchRun(core.journal, core.services, core.options.runner, options.batch, resume)
    return _open(core, _Feeder(core.spawner, tasks, options, run))


@protected_context
async def _open(core: SupervisorCore, feeder: "_Feeder") -> AsyncIterator[Results[Any]]:
    try:
        await feeder.begin()
        async with open_transparent_nursery() as nursery:
            core.stopping.add_map(feeder.policy.stop)
            nursery.start_soon(feeder.feed)
            try:
                yield Results(feeder.queue, feeder.why_stopped)
            finally:
                core.stopping.remove_map(feeder.policy.stop)
                await feeder.abandon()
    finally:
        await feeder.end()
    feeder.queue.raise_input_error()


class _Feeder:
    """Reads one map's tasks as there is room for them, and gets each task its result."""

    def __init__(
        self, spawner: Spawner, tasks: Tasks, options: MapOptions, run: BatchRun | None
    ) -> None:
        self.queue = ResultQueue(options.limit, ordered=options.ordered)
        self.policy = StopPolicy(options, self._stop_reading)
        self._spawner = spawner
        self._tasks = tasks
        self._run = run
        self._resumes_list = run is not None and run.resumes and isinstance(tasks, Sequence)
        self._live: dict[str, ChildRecord] = {}
        self._scope = trio.CancelScope()
        self._is_abandoned = False
        self._has_read_all = False

    def why_stopped(self) -> Stop | None:
        has_run_all = self._has_taken_all and not self.policy.has_cut_some
        return None if has_run_all else self.policy.reason

    async def begin(self) -> None:
        if self._run is None:
            return
        known_tasks = None
        if self._resumes_list:
            assert isinstance(self._tasks, Sequence)
            known_tasks = [self._spawner.restricted(task) for task in self._tasks]
            self._tasks = known_tasks
        await self._run.begin(known_tasks)

    @enable_ki_protection
    async def feed(self) -> None:
        input_error = None
        try:
            with self._scope:
                async with aclosing(_read(self._tasks)) as source:
                    await self.queue.wait_for_room()
                    async for task in source:
                        if self._is_abandoned:
                            break
                        await self._take(self._spawner.restricted(task))
                        await self.queue.wait_for_room()
                    else:
                        self._has_read_all = True
        except Exception as error:
            # Children that are under way cost money, so their results come before the error.
            input_error = error
        finally:
            self.queue.end_input(input_error)

    async def abandon(self) -> None:
        """Read no more, and end the live children, because the caller has left the block."""
        self._is_abandoned = True
        self._scope.cancel()
        await stop_and_wait(list(self._live.values()))

    async def end(self) -> None:
        if self._run is not None:
            await self._run.end(is_finished=self._has_taken_all and not self.policy.leaves_work)

    @property
    def _has_taken_all(self) -> bool:
        is_spent = isinstance(self._tasks, Sequence) and self.queue.numbered == len(self._tasks)
        return self._has_read_all or is_spent

    def _stop_reading(self) -> None:
        if not self._resumes_list:  # A list is read on, for the results that the store has.
            self._scope.cancel()

    async def _take(self, task: Task[Any]) -> None:
        found = Membership() if self._run is None else await self._run.look_up(task)
        if self._is_abandoned:  # The caller has left the block meanwhile.
            return
        if isinstance(found, Result):
            self.queue.deliver(self.queue.promise(), found)
        elif self.policy.reason is not None and self._resumes_list:
            self.policy.note_skipped()
            self.queue.give_room_back()
        else:
            child = self._spawner.spawn(task, found)
            self._live[child.id] = child
            child.on_finish(partial(self._collect, self.queue.promise()))
            if self.policy.reason is not None:  # The task was read just before the stop.
                child.cancel(self.policy.reason.reason)

    def _collect(self, number: int, child: ChildRecord) -> None:
        assert child.result is not None
        del self._live[child.id]
        self.queue.deliver(number, child.result)
        self.policy.note_result(child.result, self._live.values())


@disable_ki_protection  # This runs the caller's code, which Ctrl-C must be able to interrupt.
async def _read(tasks: Tasks) -> AsyncGenerator[Task[Any] | str]:
    if isinstance(tasks, AsyncGenerator):
        async with aclosing(tasks):
            async for task in tasks:
                yield task
    elif isinstance(tasks, AsyncIterable):
        async for task in tasks:
            yield task
    else:
        for task in tasks:
            yield task
