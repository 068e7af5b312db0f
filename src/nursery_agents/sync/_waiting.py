"""Blocking until the engine is done. Ctrl-C is passed on, and comes out after teardown."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

import trio

from .._delegation.user_code import context_with_script_caller
from .._fronts import calls
from .._fronts.calls import Block, Call
from .._fronts.engine import current_engine
from .._fronts.reader import Reader
from .._fronts.views import View
from .._util.threads import in_thread
from ._inbox import BlockFailed, Inbox, current_inbox

_T = TypeVar("_T")
_U = TypeVar("_U")


def call_now(function: Callable[[], _T]) -> _T:
    """Return the value of one of the library's plain functions."""
    return calls.call_now(function, _context())


def call(function: Callable[[], Awaitable[_T]], *, gives_turn: bool = False) -> _T:
    """Return the value of one of the library's async functions."""
    _require_other_thread()
    running = Call(function, _context(), gives_turn=gives_turn)
    try:
        running.start()
        current_inbox().wait_for(running.done)
    except BaseException:
        _wait_out(running, cancel=True)
        raise
    return running.result()


def call_to_end(function: Callable[[], Awaitable[object]]) -> None:
    """Wait for a teardown, which nothing can cut short."""
    running = Call(function, _context())
    running.start()
    _wait_out(running)
    running.result()


class Forwarding(View):
    def _call_now(self, function: Callable[[], _T]) -> _T:
        return call_now(function)


class Iteration(Generic[_T]):
    """An iterator over what a `Reader` fetches."""

    def __init__(self, reader: Reader[_T]) -> None:
        self._reader = reader

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _T:
        while True:
            with suppress(IndexError):  # Another thread may take an item at any moment.
                return self._reader.ready.popleft()
            if not self._fetch() and not self._reader.ready:
                self._reader.raise_error()
                raise StopIteration

    def _fetch(self) -> bool:
        return call(self._reader.fetch)


class NeedsWith(Generic[_T, _U]):
    """One of the library's blocks. The class's name is a hint to a user who omits `with`.

    After an error inside the library, each blocking call in the thread that has entered the block
    raises `BlockFailed`. The error then comes out of the block in place of that exception.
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
        self._entry: tuple[Block[_T], Inbox] | None = None

    def __enter__(self) -> _U:
        _require_other_thread()
        if self._entry is not None:
            raise RuntimeError("this block has been entered before")
        inbox = current_inbox()
        block = Block(self._manager, _context(), inbox.post)
        self._entry = (block, inbox)
        try:
            block.start()
            inbox.wait_for(block.entered)
            value = self._wrap(block.value())
            inbox.note_entry(block)
        except BaseException:
            inbox.note_exit(block)
            _wait_out(block, cancel=True)
            self._after_exit()
            raise
        return value

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._entry is not None
        block, inbox = self._entry
        try:
            inbox.note_exit(block)
            if error is None:
                block.leave()
                current_inbox().wait_for(block.done)
        finally:
            _wait_out(block, cancel=True)
            self._after_exit()
            is_cancellation = isinstance(error, BlockFailed | trio.Cancelled | GeneratorExit)
            failure = block.error_of_exit(None if is_cancellation else error)
            if failure is not None:
                raise failure from failure.__cause__


def _context() -> Context:
    return context_with_script_caller(in_thread)


def _require_other_thread() -> None:
    if current_engine() is not None:
        raise RuntimeError("a validator or a log handler that the supervisor calls cannot wait")


def _wait_out(running: Call[Any], *, cancel: bool = False) -> None:
    """Wait for a call's end, and only then raise what a signal handler has raised meanwhile."""
    interruption = None
    while not running.done.is_set:
        try:
            if cancel:
                running.cancel()
            current_inbox().wait_for(running.done, shielded=True)
        except (KeyboardInterrupt, SystemExit) as error:
            interruption = error
    running.join()
    if interruption is not None:
        raise interruption
