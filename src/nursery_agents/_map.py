"""Fan-out over a lazy input, in bounded memory."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from typing import Any, Self

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from ._child import stop_and_wait
from ._record import ChildRecord
from ._result import Result
from ._scopes import open_transparent_nursery, protected_context
from ._task import Task

Tasks = Iterable[Task[Any] | str] | AsyncIterable[Task[Any] | str]
Spawn = Callable[[Task[Any] | str], ChildRecord]


class _Results:
    """One `map`. A task has a place in its window from being read until its result is taken."""

    def __init__(self, spawn: Spawn, limit: int) -> None:
        self._spawn = spawn
        self._window = trio.Semaphore(limit)
        self._ready: deque[Result[Any]] = deque()
        self._readers = trio.lowlevel.ParkingLot()
        self._feeding = True
        self.abandoned = False
        self.feed_scope = trio.CancelScope()
        self.live: dict[str, ChildRecord] = {}
        self._input_error: Exception | None = None

    @enable_ki_protection
    async def feed(self, tasks: Tasks) -> None:
        try:
            with self.feed_scope:
                async with aclosing(_read(tasks)) as source:
                    await self._window.acquire()
                    async for task in source:
                        if self.abandoned:
                            break
                        record = self._spawn(task)
                        self.live[record.id] = record
                        record.on_finish.append(self._collect)
                        if record.cause is not None:  # The supervisor has been shut down.
                            break
                        await self._window.acquire()
        except Exception as error:
            # Children that are under way cost money, so their results come before the error.
            self._input_error = error
        finally:
            self._feeding = False
            self._readers.unpark_all()

    def _collect(self, record: ChildRecord) -> None:
        assert record.result is not None
        del self.live[record.id]
        self._ready.append(record.result)
        self._readers.unpark_all()

    def raise_input_error(self) -> None:
        error, self._input_error = self._input_error, None
        if error is not None:
            raise error

    def __aiter__(self) -> Self:
        return self

    @enable_ki_protection
    async def __anext__(self) -> Result[Any]:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if not self._feeding and not self.live:
                await trio.lowlevel.checkpoint_if_cancelled()  # Ctrl-C may have ended the input.
                self.raise_input_error()
                raise StopAsyncIteration
            await self._readers.park()
        self._window.release()
        return self._ready.popleft()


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
    spawn: Spawn, tasks: Tasks, limit: int, feeds: set[trio.CancelScope]
) -> AsyncIterator[AsyncIterator[Result[Any]]]:
    """While the map is open, `feeds` holds the scope that stops it reading its input."""
    results = _Results(spawn, limit)
    async with open_transparent_nursery() as nursery:
        feeds.add(results.feed_scope)
        nursery.start_soon(results.feed, tasks)
        try:
            yield results
        finally:
            results.abandoned = True
            feeds.remove(results.feed_scope)
            results.feed_scope.cancel()
            await stop_and_wait(list(results.live.values()))
    results.raise_input_error()
