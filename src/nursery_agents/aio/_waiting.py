"""Waiting on asyncio for the engine. A cancellation is passed on, and comes out after teardown."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from contextvars import Context, copy_context
from functools import partial
from types import TracebackType
from typing import Any, Generic, Self, TypeVar, cast

from .._delegation.user_code import context_with_script_caller
from .._fronts import calls
from .._fronts.calls import Block, Call, Flag
from .._fronts.reader import Reader
from .._fronts.views import View
from ._notebook import WAKER
from ._user_code import call_plain_on, call_soon

_T = TypeVar("_T")
_U = TypeVar("_U")


def running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "nursery_agents.aio needs a running asyncio loop. Blocking code uses "
            "nursery_agents.sync, and trio uses nursery_agents itself"
        ) from None


def call_now(function: Callable[[], _T]) -> _T:
    """Return the value of one of the library's plain functions. Any thread may ask."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        loop = None
    if loop is None:
        return calls.call_now(function, copy_context())
    loop.call_soon(calls.let_engine_go_on)
    return calls.call_now(function, _context_on(loop), until_await=True)


async def call(function: Callable[[], Awaitable[_T]], *, gives_turn: bool = False) -> _T:
    """Return the value of one of the library's async functions."""
    running = Call(function, _context_on(running_loop()), gives_turn=gives_turn)
    await _start_and_wait(running, running.done)
    return running.result()


async def call_to_end(function: Callable[[], Awaitable[object]]) -> None:
    """Wait for a teardown, which no cancellation can cut short."""
    running = Call(function, _context_on(running_loop()))
    running.start()
    await _wait_out(running)
    running.result()


class Forwarding(View):
    def _call_now(self, function: Callable[[], _T]) -> _T:
        return call_now(function)


class Iteration(Generic[_T]):
    """An async iterator over what a `Reader` fetches."""

    def __init__(self, reader: Reader[_T]) -> None:
        self._reader = reader

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _T:
        while not self._reader.ready:
            if not await self._fetch() and not self._reader.ready:
                self._reader.raise_error()
                raise StopAsyncIteration
        return self._reader.ready.popleft()

    async def _fetch(self) -> bool:
        return await call(self._reader.fetch)


class NeedsAsyncWith(Generic[_T, _U]):
    """One of the library's blocks. The class's name is a hint to a user who awaits the block.

    As in a `TaskGroup`, an error inside the library cancels the task that has entered the block,
    and then comes out of the block in place of the cancellation.
    """

    def __init__(
        self,
        manager: AbstractAsyncContextManager[_T],
        wrap: Callable[[_T], _U],
        after_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._manager = manager
        self._wrap = wrap
        self._after_exit = after_exit
        self._block: Block[_T] | None = None
        self._task_in_body: asyncio.Task[Any] | None = None
        self._interrupted_task: asyncio.Task[Any] | None = None

    async def __aenter__(self) -> _U:
        loop = running_loop()
        if self._block is not None:
            raise RuntimeError("this block has been entered before")
        interrupt = partial(call_soon, loop, self._interrupt_body)
        block = self._block = Block(self._manager, _context_on(loop), interrupt)
        try:
            WAKER.note_entry(self, loop)
            await _start_and_wait(block, block.entered)
            value = self._wrap(block.value())
        except BaseException:
            WAKER.note_exit(self)
            self._after_exit()
            raise
        self._task_in_body = asyncio.current_task()
        if block.has_failed:
            loop.call_soon(self._interrupt_body)
        return value

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        block = self._block
        assert block is not None
        self._task_in_body = None
        try:
            if error is None:
                await _start_and_wait(block, block.done, start=block.leave)
            else:
                await _cancel_and_wait(block)
        finally:
            WAKER.note_exit(self)
            if self._interrupted_task is not None:
                self._interrupted_task.uncancel()
            if block.done.is_set:
                self._after_exit()
                is_cancellation = isinstance(error, asyncio.CancelledError | GeneratorExit)
                failure = block.error_of_exit(None if is_cancellation else error)
                if failure is not None:
                    raise failure from failure.__cause__

    def _interrupt_body(self) -> None:
        task = self._task_in_body
        self._task_in_body = None
        if task is not None and task.cancel():
            self._interrupted_task = task


def _context_on(loop: asyncio.AbstractEventLoop) -> Context:
    return context_with_script_caller(partial(call_plain_on, loop))


async def _start_and_wait(
    running: Call[Any], flag: Flag, start: Callable[[], None] | None = None
) -> None:
    try:
        (start or running.start)()
        await _wait_for(flag)
    except BaseException:
        await _cancel_and_wait(running)
        raise


async def _cancel_and_wait(running: Call[Any]) -> None:
    running.cancel()
    await _wait_out(running)


async def _wait_out(running: Call[Any]) -> None:
    """Wait for a call's end, and only then raise any cancellation that has come meanwhile."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:  # The loop has been abandoned, and Python is closing the coroutine.
        return
    interruption = None
    with _shield_from_anyio():
        while True:
            try:
                await _wait_for(running.done)
                break
            except (asyncio.CancelledError, KeyboardInterrupt) as error:
                interruption = error
    running.join()
    if interruption is not None:
        raise interruption


async def _wait_for(flag: Flag) -> None:
    """Wait for a flag. This always yields, so a cancellation that is due is raised here."""
    loop = asyncio.get_running_loop()
    calls.let_engine_go_on()
    future = loop.create_future()
    flag.wake_with(partial(call_soon, loop, _resolve, future))
    await future


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _shield_from_anyio() -> AbstractContextManager[object]:
    """anyio, as under Starlette, cancels a task again in every turn of the loop unless shielded."""
    anyio = sys.modules.get("anyio")
    if anyio is None:
        return nullcontext()
    return cast("AbstractContextManager[object]", anyio.CancelScope(shield=True))
