"""Nurseries and context managers that Ctrl-C and exception groups cannot disturb."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import wraps
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

_P = ParamSpec("_P")
_T = TypeVar("_T")
_ExitT = TypeVar("_ExitT", bound=Callable[..., Awaitable[Any]])


class _BoundByClosure:
    """A descriptor that gives an async method as a plain function, and not as a bound method."""

    def __init__(self, method: Callable[..., Awaitable[Any]]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Awaitable[Any]]:
        return self._method if instance is None else _as_function(self._method.__get__(instance))


def _as_function(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def leave(*exc_info: object) -> object:
        return await method(*exc_info)

    return leave


# trio protects a function's code, which all of these closures share. That is slow, so is done once.
enable_ki_protection(_as_function(trio.sleep))


def protected_exit(method: _ExitT) -> _ExitT:
    """Decorate an `__aexit__`, so that Ctrl-C can neither interrupt nor skip the method.

    Before 3.14, CPython looks for signals between calling a bound `__aexit__` and awaiting the
    result, so a Ctrl-C during the block's last operation would skip the exit. CPython does not
    look for signals after calling a plain function.
    """
    return cast("_ExitT", _BoundByClosure(enable_ki_protection(method)))


class _NeedsAsyncWith(Generic[_T]):
    """A wrapper that protects the entry and exit of an async context manager from Ctrl-C.

    The class's name is a hint: Python shows the name to a user who awaits or iterates the manager.
    """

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
    """Make a context manager as `asynccontextmanager` does, with Ctrl-C kept out of entry and exit.

    Protecting the generator alone would leave contextlib's own frames open, and an interrupt
    there skips the teardown.
    """
    make_manager = asynccontextmanager(generator)

    @wraps(generator)
    def open_context(*args: _P.args, **kwargs: _P.kwargs) -> AbstractAsyncContextManager[_T]:
        return _NeedsAsyncWith(make_manager(*args, **kwargs))

    return open_context


class _TransparentNursery:
    """The block of a nursery from which a lone exception comes out as itself."""

    @enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    @protected_exit
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        try:
            return await self._manager.__aexit__(kind, error, traceback)
        except BaseExceptionGroup as group:
            # As in a `finally` block, an error replaces a cancellation, and the scope
            # that is still cancelled raises again at its next checkpoint.
            errors = [e for e in group.exceptions if not isinstance(e, trio.Cancelled)]
            if len(errors) > 1 and not all(isinstance(e, KeyboardInterrupt) for e in errors):
                raise
            lone = (errors or group.exceptions)[0]
        context = lone.__context__
        try:
            # Of a group that the body has raised, the nursery passes on only a copy.
            if lone is error or isinstance(error, ExceptionGroup):
                return False
            raise lone
        finally:
            lone.__context__ = context  # Raising an exception again may overwrite its context.
            del lone, context, errors, error  # Each is a reference cycle through this frame.


def open_transparent_nursery() -> AbstractAsyncContextManager[trio.Nursery]:
    """Open a nursery from which a lone exception comes out as itself, and not in a group."""
    return _TransparentNursery()


@disable_ki_protection
async def unprotected(function: Callable[[], Awaitable[_T]]) -> _T:
    """Run a user's function so that Ctrl-C can interrupt the function.

    If the function is cancelled and a nursery of its own fails while cleaning up, the error
    replaces the cancellation, as in a `finally` block. The next checkpoint raises the
    cancellation again.
    """
    try:
        return await function()
    except BaseExceptionGroup as group:
        cancellations, errors = group.split(trio.Cancelled)
        if cancellations is None or errors is None:
            raise
        raise errors from None
