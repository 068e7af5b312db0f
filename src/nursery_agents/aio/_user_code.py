"""Running the user's code on the user's loop, for the engine: functions and async iterables."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import Any, Generic, TypeVar

import trio

from .._fronts.calls import Outcome
from .._fronts.requests import Request

_T = TypeVar("_T")


def call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *args: Any) -> None:
    """Have the loop call a function, unless the loop has been closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(function, *args)


async def call_plain_on(
    loop: asyncio.AbstractEventLoop, function: Callable[[], _T], context: Context | None = None
) -> _T:
    """Return the value of a plain function, which the loop calls."""
    request = Request(function)
    loop.call_soon_threadsafe(request.serve, context=context)
    return await request.wait()


async def call_async_on(
    loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[_T]]
) -> _T:
    """Return the value of an async function. A cancellation is passed on, and waits for the end."""
    task = _LoopTask(loop, function)
    task.start()
    await task.wait_until(lambda: task.has_ended)
    return await task.result()


async def read_on(loop: asyncio.AbstractEventLoop, items: AsyncIterable[_T]) -> AsyncGenerator[_T]:
    """Give the items of an async iterable, which is advanced only when an item is asked for.

    One task takes all the steps, since a generator may hold a timeout or a `TaskGroup` across them.
    """
    arrived: deque[_T] = deque()
    wanted = asyncio.Event()

    async def read() -> None:
        try:
            async for item in items:
                wanted.clear()
                arrived.append(item)
                task.wake_engine()
                await wanted.wait()
        finally:
            if isinstance(items, AsyncGenerator):
                await items.aclose()

    task = _LoopTask(loop, read)
    task.start()
    try:
        while True:
            await task.wait_until(lambda: bool(arrived) or task.has_ended)
            if not arrived:
                break
            yield arrived.popleft()
            await trio.lowlevel.checkpoint_if_cancelled()
            loop.call_soon_threadsafe(wanted.set)
    except BaseException:
        task.cancel()
        with trio.CancelScope(shield=True):
            await task.wait_until(lambda: task.has_ended)
        task.raise_own_error()
        raise
    await task.result()


class _LoopTask(Generic[_T]):
    """The engine's handle on an asyncio task, which runs in a copy of the engine's context.

    Attributes:
        has_ended: The function has returned or raised, or will never run.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[_T]]
    ) -> None:
        self.has_ended = False
        self._loop = loop
        self._function = function
        self._outcome = Outcome[_T]()
        self._has_outcome = False
        self._task: asyncio.Task[None] | None = None
        self._is_cancelled = False
        self._token = trio.lowlevel.current_trio_token()
        self._waiter: trio.lowlevel.Task | None = None

    def start(self) -> None:
        self._loop.call_soon_threadsafe(self._start)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for what the task brings about. A cancellation goes to the task instead."""

        def pass_on(_: object) -> trio.lowlevel.Abort:
            self.cancel()
            return trio.lowlevel.Abort.FAILED

        while not condition():
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(pass_on)

    def cancel(self) -> None:
        """Cancel the task once, so that its own clean-up is not cut short."""
        if self._is_cancelled:
            return
        self._is_cancelled = True
        try:
            self._loop.call_soon_threadsafe(self._cancel)
        except RuntimeError:  # The loop has been closed, so the task will never end.
            self._end()

    def wake_engine(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._wake)

    def raise_own_error(self) -> None:
        if self._has_outcome:
            self._outcome.take()

    async def result(self) -> _T:
        if not self._has_outcome:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError("the function's asyncio task was cancelled")
        return self._outcome.take()

    def _start(self) -> None:
        self._task = self._loop.create_task(self._run())
        self._task.add_done_callback(self._end)

    async def _run(self) -> None:
        try:
            self._outcome.set_value(await self._function())
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._outcome.set_error(error)
        self._has_outcome = True

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _end(self, task: asyncio.Task[None] | None = None) -> None:
        if task is not None and not task.cancelled():
            task.exception()  # The loop has raised a `KeyboardInterrupt` already.
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._note_end)

    def _note_end(self) -> None:
        """This runs on the engine, which so learns of the end after any earlier cancellation."""
        self.has_ended = True
        self._wake()

    def _wake(self) -> None:
        waiter = self._waiter
        self._waiter = None
        if waiter is not None:
            trio.lowlevel.reschedule(waiter)
