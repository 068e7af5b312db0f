"""Fan-out over a lazy input, in bounded memory."""

from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Sequence,
)
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, Literal, Self

import attrs
import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .._child.handle import stop_and_wait
from .._child.record import ChildRecord
from .._persistence.batch_run import BatchRun
from .._util.public import public_in
from .._util.scopes import open_transparent_nursery, protected_context
from .._values.identity import Membership
from .._values.lifecycle import State, StopReason
from .._values.refusals import is_setup_error
from .._values.result import Result
from .._values.task import AnswerT, Task
from .._values.verdicts import is_verdict

Tasks = Iterable[Task[Any] | str] | AsyncIterable[Task[Any] | str]
Spawn = Callable[[Task[Any], Membership], ChildRecord]


@public_in("nursery_agents")
@attrs.frozen
class Stop:
    """Why a `map` did not run all its tasks to their end. `message` is for a person."""

    reason: Literal["budget_exceeded", "max_failures", "setup_error", "shutdown"]
    message: str


@attrs.frozen(kw_only=True)
class MapOptions:
    limit: int
    ordered: bool
    max_failures: int | None
    stop_on_setup_error: bool


@public_in("nursery_agents")
class Results(Generic[AnswerT]):
    """The async iterator that `Supervisor.map` yields."""

    def __init__(
        self,
        spawn: Spawn,
        as_task: Callable[[Task[Any] | str], Task[Any]],
        tasks: Tasks,
        options: MapOptions,
        run: BatchRun | None,
    ) -> None:
        """`as_task` gives a task as it will run, with all that it inherits as a subagent."""
        self._spawn = spawn
        self._as_task = as_task
        self._tasks = tasks
        self._options = options
        self._run = run
        self._resumes_list = self._needs_store = self._leaves_work = False
        # A task has a place in the window from being read until its result is taken.
        self._window = trio.Semaphore(options.limit)
        self._ready: deque[Result[Any]] = deque()
        self._too_early: dict[int, Result[Any]] = {}
        self._taken = self._in_order = self._failures = 0
        self._readers = trio.lowlevel.ParkingLot()
        self._feeding = True
        self._abandoned = self._has_read_all = self._cut_some = False
        self._feed_scope = trio.CancelScope()
        self._live: dict[str, ChildRecord] = {}
        self._input_error: Exception | None = None
        self._why: Stop | None = None

    @property
    def stopped(self) -> Stop | None:
        """Why it left tasks unread, or cut some short. Read it when the results have ended."""
        return None if self._has_taken_all and not self._cut_some else self._why

    @property
    def _has_taken_all(self) -> bool:
        is_spent = isinstance(self._tasks, Sequence) and self._taken == len(self._tasks)
        return self._has_read_all or is_spent

    def __aiter__(self) -> Self:
        return self

    @enable_ki_protection
    async def __anext__(self) -> Result[AnswerT]:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if not self._feeding and not self._live:
                await trio.lowlevel.checkpoint_if_cancelled()  # Ctrl-C may have ended the input.
                self._raise_input_error()
                raise StopAsyncIteration
            await self._readers.park()
        self._window.release()
        return self._ready.popleft()

    def _stop(self, why: Stop) -> None:
        """Start no more. A list is read on, for the results that the store has."""
        self._why = self._why or why
        if not self._resumes_list:
            self._feed_scope.cancel()

    def _require_store(self) -> None:
        """Start no more once a result could not be stored, as a resume would pay for it again."""
        self._needs_store = True

    async def _begin(self) -> None:
        if self._run is None:
            return
        tasks = None
        if self._run.resumes and isinstance(self._tasks, Sequence):
            self._tasks = tasks = [*map(self._as_task, self._tasks)]
            self._resumes_list = True
        await self._run.begin(tasks)

    async def _end(self) -> None:
        if self._run is not None:
            await self._run.end(is_finished=self._has_taken_all and not self._leaves_work)

    @enable_ki_protection
    async def _feed(self) -> None:
        try:
            with self._feed_scope:
                async with aclosing(_read(self._tasks)) as source:
                    await self._window.acquire()
                    async for task in source:
                        if self._abandoned:
                            break
                        await self._take(self._as_task(task))
                        await self._window.acquire()
                    else:
                        self._has_read_all = True
        except Exception as error:
            # Children that are under way cost money, so their results come before the error.
            self._input_error = error
        finally:
            self._feeding = False
            self._readers.unpark_all()

    async def _take(self, task: Task[Any]) -> None:
        found = Membership() if self._run is None else await self._run.look_up(task)
        if self._abandoned:  # The block has been left meanwhile.
            return
        if isinstance(found, Result):
            self._taken += 1
            self._deliver(self._taken - 1, found)
            return
        if self._why is not None and self._resumes_list:
            self._cut_some = self._leaves_work = True
            self._window.release()
            return
        record = self._spawn(task, found)
        self._live[record.id] = record
        record.on_finish.append(partial(self._collect, self._taken))
        self._taken += 1
        if self._why is not None:  # It was read just before.
            record.cancel(self._why.reason)

    def _collect(self, number: int, record: ChildRecord) -> None:
        result, options = record.result, self._options
        assert result is not None
        del self._live[record.id]
        self._deliver(number, result)
        self._leaves_work |= not (
            result.stored and is_verdict(result.stop_reason, result.error, result)
        )
        if self._needs_store and result.store_error is not None:
            self._stop(Stop("setup_error", f"a result could not be stored: {result.store_error}"))
            for other in self._live.values():
                other.start_no_more("setup_error")
                if other.state is State.STARTING:  # It took the slot of this one.
                    other.cancel("setup_error")
        if self._why is not None:
            self._cut_some |= result.stop_reason in (
                StopReason.CANCELLED,
                StopReason.BUDGET_EXCEEDED,
            )
        if options.stop_on_setup_error and is_setup_error(result.stop_reason, result.error):
            self._cut_some = True
            self._stop(Stop("setup_error", result.error or ""))
            for other in self._live.values():
                other.cancel("setup_error")
        elif result.state in (State.FAILED, State.TIMED_OUT):
            self._failures += 1
            if self._failures == options.max_failures and self._why is None:
                self._stop(Stop("max_failures", f"{self._failures} task(s) failed"))
                for other in self._live.values():
                    other.start_no_more("max_failures")

    def _deliver(self, number: int, result: Result[Any]) -> None:
        if self._options.ordered:
            self._too_early[number] = result
            while self._in_order in self._too_early:
                self._ready.append(self._too_early.pop(self._in_order))
                self._in_order += 1
        else:
            self._ready.append(result)
        self._readers.unpark_all()

    def _raise_input_error(self) -> None:
        error, self._input_error = self._input_error, None
        if error is not None:
            raise error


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


@protected_context
async def open_map(
    results: Results[Any],
    enlist: Callable[[Results[Any]], None],
    discharge: Callable[[Results[Any]], None],
) -> AsyncIterator[Results[Any]]:
    """While the map is open it is enlisted with its supervisor, which may stop it."""
    try:
        await results._begin()
        async with open_transparent_nursery() as nursery:
            enlist(results)
            nursery.start_soon(results._feed)
            try:
                yield results
            finally:
                results._abandoned = True
                discharge(results)
                results._feed_scope.cancel()
                await stop_and_wait(list(results._live.values()))
    finally:
        await results._end()
    results._raise_input_error()
