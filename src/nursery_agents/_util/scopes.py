"""Nurseries, context managers and threads as this library needs them."""

import errno
import os
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import wraps
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

_P = ParamSpec("_P")
_T = TypeVar("_T")
_ExitT = TypeVar("_ExitT", bound=Callable[..., Awaitable[Any]])


class _BoundByClosure:
    def __init__(self, method: Callable[..., Awaitable[Any]]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Awaitable[Any]]:
        @enable_ki_protection
        async def leave(*exc_info: object) -> Any:
            return await self._method(instance, *exc_info)

        return self._method if instance is None else leave


def protected_exit(method: _ExitT) -> _ExitT:
    """For `__aexit__`: Ctrl-C can neither strike inside it nor keep it from running.

    Before 3.14, CPython looks for signals between calling a bound `__aexit__` and awaiting it,
    so a Ctrl-C during the block's last operation would skip the exit. It does not look after
    calling a plain function.
    """
    return cast("_ExitT", _BoundByClosure(enable_ki_protection(method)))


class _NeedsAsyncWith(Generic[_T]):
    """Named for the errors that Python raises when it is awaited or iterated."""

    def __init__(self, manager: AbstractAsyncContextManager[_T]) -> None:
        self._manager = manager

    @enable_ki_protection
    async def __aenter__(self) -> _T:
        return await self._manager.__aenter__()

    @protected_exit
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        return await self._manager.__aexit__(kind, error, traceback)


def protected_context(
    generator: Callable[_P, AsyncIterator[_T]],
) -> Callable[_P, AbstractAsyncContextManager[_T]]:
    """`asynccontextmanager`, except that Ctrl-C cannot strike inside entry or exit.

    Protecting the generator alone would leave contextlib's own frames open, and an interrupt
    there skips the teardown.
    """
    make_manager = asynccontextmanager(generator)

    @wraps(generator)
    def open_context(*args: _P.args, **kwargs: _P.kwargs) -> AbstractAsyncContextManager[_T]:
        return _NeedsAsyncWith(make_manager(*args, **kwargs))

    return open_context


@protected_context
async def open_transparent_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery from which a lone exception comes out as itself, not in a group."""
    bodys_group = None
    try:
        async with trio.open_nursery() as nursery:
            try:
                yield nursery
            except ExceptionGroup as group:
                bodys_group = group  # The nursery's cancel scope passes on only a copy.
                raise
    except BaseExceptionGroup as group:
        # As in a `finally` block, an error takes the place of a cancellation, and the scope
        # that is still cancelled raises again at its next checkpoint.
        errors = [e for e in group.exceptions if not isinstance(e, trio.Cancelled)]
        if len(errors) > 1 and not all(isinstance(e, KeyboardInterrupt) for e in errors):
            raise
        lone = bodys_group or (errors or group.exceptions)[0]
    else:
        return
    context = lone.__context__
    try:
        raise lone
    finally:
        lone.__context__ = context
        del lone, context, errors, bodys_group  # Each is a reference cycle through this frame.


@disable_ki_protection
async def unprotected(function: Callable[[], Awaitable[_T]]) -> _T:
    """Run the caller's code, which Ctrl-C must be able to interrupt.

    An error in the clean-up of its cancelled nursery comes out as one in a `finally` block does:
    in place of the cancellation, which the next checkpoint raises again.
    """
    try:
        return await function()
    except BaseExceptionGroup as group:
        cancellations, errors = group.split(trio.Cancelled)
        if cancellations is None or errors is None:
            raise
        raise errors from None


def explain_error(error: BaseException) -> str:
    """Its type and message or, for a nursery's group, those of the errors in it."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(explain_error, error.exceptions))
    return "".join(traceback.format_exception_only(error)).strip()


def once_per_run(make: Callable[[], _T]) -> Callable[[], _T]:
    """Like `functools.cache`, except that each `trio.run` makes a value of its own."""
    variable = trio.lowlevel.RunVar[_T](make.__name__)

    def get() -> _T:
        try:
            return variable.get()
        except LookupError:
            variable.set(make())
            return variable.get()

    return get


def require_trio(name: str) -> None:
    """Refuse before any state has changed; trio's own error would come halfway through."""
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError(
            f"{name} must be called inside trio.run(), or from a thread through trio.from_thread"
        )


async def in_thread(function: Callable[[], _T]) -> _T:
    """Run blocking work without queueing behind the host application's threads."""
    with threads_as_resource():
        return await trio.to_thread.run_sync(function, limiter=trio.CapacityLimiter(1))


@contextmanager
def threads_as_resource() -> Iterator[None]:
    """Make the lack of a thread an `OSError`, as that of a process is."""
    try:
        yield
    except RuntimeError as error:
        if str(error) != "can't start new thread":
            raise
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from error
