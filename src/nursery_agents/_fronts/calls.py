"""Calling the library on the engine: a plain function, an async function, or a block."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from functools import partial
from typing import Final, Generic, TypeVar, cast

import trio

from .engine import LONGEST_GAP, current_engine, submit, submit_work

_T = TypeVar("_T")
# A task that goes this long without awaiting may be waiting for the engine in some other way.
_LONGEST_PAUSE: Final = 1.0


class Outcome(Generic[_T]):
    """The value or the error of a function, on its way to another thread."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._value: _T | None = None

    def set_value(self, value: _T) -> None:
        self._value = value
        self.error = None

    def set_error(self, error: BaseException) -> None:
        self.error = error

    def take(self) -> _T:
        """Return the value or raise the error, and keep neither."""
        try:
            if self.error is not None:
                raise self.error
            return cast("_T", self._value)
        finally:
            self.error = self._value = None


class Flag:
    """A flag that the engine sets for one waiter. It has no lock that Ctrl-C could leave held."""

    def __init__(self) -> None:
        self.is_set = False
        self._wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if self._wake is not None:
            self._wake()

    def wake_with(self, wake: Callable[[], object]) -> None:
        """Have `wake` called, once or twice and from any thread, when the flag is set."""
        self._wake = wake
        if self.is_set:
            wake()


class _ThisThread(threading.local):
    may_have_paused_engine = False


_this_thread = _ThisThread()


def call_now(function: Callable[[], _T], context: Context, *, until_await: bool = False) -> _T:
    """Call a plain function of the library between two steps of the engine, and block until then.

    While no engine runs, no supervisor is open and nothing changes, so this thread makes the call.

    Args:
        until_await: Pause the engine until `let_engine_go_on`, so that nothing changes between two
            awaits of a task, as under trio. Otherwise the engine pauses for at most as long as this
            call has had to wait, so that a series of calls need not wait out a busy step each.
    """
    thread = threading.get_ident()
    asked_at = time.monotonic()
    outcome = Outcome[_T]()
    returned = threading.Lock()
    returned.acquire()

    def job() -> None:
        try:
            outcome.set_value(context.run(function))
        except BaseException as error:
            outcome.set_error(error)
        engine = current_engine()
        assert engine is not None
        waited = time.monotonic() - asked_at
        if until_await:
            engine.pause_for(thread, _LONGEST_PAUSE, _LONGEST_PAUSE)
        elif waited > LONGEST_GAP:
            engine.pause_for(thread, min(waited, _LONGEST_PAUSE), LONGEST_GAP)
        returned.release()

    if current_engine() is not None or not submit(job):
        return context.run(function)
    _this_thread.may_have_paused_engine = True
    returned.acquire()
    return outcome.take()


def let_engine_go_on() -> None:
    """End any pause that this thread's plain calls have brought about."""
    if _this_thread.may_have_paused_engine:
        _this_thread.may_have_paused_engine = False
        submit(partial(_go_on, threading.get_ident()))


def _go_on(thread: int) -> None:
    engine = current_engine()
    assert engine is not None
    engine.go_on(thread)


class Call(Generic[_T]):
    """An async function of the library, run as a task of the engine in its caller's context.

    Args:
        gives_turn: Pause the engine for the caller afterwards, who is likely to call again at once.

    Attributes:
        done: Is set once the function has ended, however that came about.
    """

    def __init__(
        self, function: Callable[[], Awaitable[_T]], context: Context, *, gives_turn: bool = False
    ) -> None:
        self.done = Flag()
        self._function = function
        self._gives_turn = gives_turn
        self._thread = threading.get_ident()
        self._context = context
        self._outcome = Outcome[_T]()
        self._scope: trio.CancelScope | None = None
        self._ending: threading.Thread | None = None

    def start(self) -> None:
        submit_work(self, self._begin)

    def cancel(self) -> None:
        """Cancel the function. `done` then comes, even if Ctrl-C has broken off `start`."""
        if not self.done.is_set and not submit(self._cancel) and self._scope is None:
            self.done.set()

    def result(self) -> _T:
        """Return the value or raise the error of a call that is done."""
        self.join()
        return self._outcome.take()

    def join(self) -> None:
        """Wait the last microseconds for an engine that has ended with this call."""
        if self._ending is not None:
            self._ending.join()

    def finish(self, engine_error: BaseException | None, ending: threading.Thread | None) -> None:
        if engine_error is not None:
            self._outcome.set_error(engine_error)
        self._ending = ending
        self.done.set()

    def _begin(self) -> None:
        """Call the function here, where calls keep their order, and await its value in a task.

        So a front's `run` spawns here. In a task, trio's order of tasks would order the children.
        """
        if self.done.is_set:
            return
        _go_on(self._thread)
        self._scope = trio.CancelScope()
        try:
            awaitable = self._context.run(self._function)
        except BaseException as error:
            self._outcome.set_error(error)
            self._end()
        else:
            trio.lowlevel.spawn_system_task(
                self._run, self._scope, awaitable, context=self._context
            )

    def _cancel(self) -> None:
        if self.done.is_set:
            return
        if self._scope is None:
            self._end()
        else:
            self._scope.cancel()

    async def _run(self, scope: trio.CancelScope, awaitable: Awaitable[_T]) -> None:
        try:
            with scope:
                self._outcome.set_value(await awaitable)
        except BaseException as error:
            self._outcome.set_error(error)
        self._end()

    def _end(self) -> None:
        engine = current_engine()
        assert engine is not None
        engine.end_work(self)
        if self._gives_turn:
            engine.give_turn_to(self._thread)


class _BodyRaisedError(Exception):
    """Stands, on the engine, for the exception that is leaving the caller's body."""


class Block(Call[None], Generic[_T]):
    """A block of the library, which a task of the engine holds open while the caller's body runs.

    An error inside the library cancels that task, where under trio it would cancel the body. The
    task then tells the caller, and still waits for the body, so that inner blocks close first.

    Attributes:
        entered: Is set once the block is open, or has failed to open.
        has_failed: The library has cancelled the block, so the body should be interrupted.
    """

    def __init__(
        self,
        manager: AbstractAsyncContextManager[_T],
        context: Context,
        interrupt_body: Callable[[], object],
    ) -> None:
        super().__init__(self._hold, context)
        self.entered = Flag()
        self.has_failed = False
        self._manager = manager
        self._interrupt_body = interrupt_body
        self._entry = Outcome[_T]()
        self._body_ended = trio.Event()
        self._has_body_raised = False

    def value(self) -> _T:
        """Return what the block gives its body, or raise the error of its entry."""
        if self.done.is_set:
            self.result()
        return self._entry.take()

    def leave(self) -> None:
        """Leave the block normally. `cancel` leaves the block as an exception does."""
        submit(self._body_ended.set)

    def error_of_exit(self, body_error: BaseException | None) -> BaseException | None:
        """Return the error with which the block has ended. An error of the body joins that error.

        Args:
            body_error: What the body has raised, unless that was a cancellation.
        """
        self.join()
        error = self._outcome.error
        if error is not None and body_error is not None:
            return BaseExceptionGroup(
                "the block and its body have both failed", [body_error, error]
            )
        return error

    def finish(self, engine_error: BaseException | None, ending: threading.Thread | None) -> None:
        super().finish(engine_error, ending)
        self.entered.set()

    def _cancel(self) -> None:
        # A cancellation of the task would replace any error that the block's exit raises.
        if self.entered.is_set and not self._body_ended.is_set():
            self._has_body_raised = True
        elif not (self._has_body_raised or self.has_failed):
            super()._cancel()
        self._body_ended.set()

    async def _hold(self) -> None:
        try:
            await self._enter_and_wait()
        except _BodyRaisedError:
            pass
        except BaseExceptionGroup as group:
            others = [each for each in group.exceptions if not isinstance(each, _BodyRaisedError)]
            if len(others) == len(group.exceptions):
                raise
            raise (others[0] if len(others) == 1 else group.derive(others)) from None

    async def _enter_and_wait(self) -> None:
        async with self._manager as value:
            self._entry.set_value(value)
            self.entered.set()
            try:
                await self._body_ended.wait()
            except trio.Cancelled:
                if not self._body_ended.is_set():
                    self.has_failed = True
                    self._interrupt_body()
                    with trio.CancelScope(shield=True):
                        await self._body_ended.wait()
                raise
            if self._has_body_raised:
                raise _BodyRaisedError
