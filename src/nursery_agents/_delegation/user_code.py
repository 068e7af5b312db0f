"""Calling a user's tool, `approve`, `on_dialog` or `verify`, and the one rule for its errors."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, Final, TypeAlias, TypeVar

from .._tools.user_functions import is_async_function
from .._util.scopes import unprotected
from .._util.text import explain_error
from .._util.threads import in_thread

_T = TypeVar("_T")
# This runs a user's async function on the event loop that the function was written for.
AsyncCaller: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
# This runs a script function of `testing` where a program without trio runs its own code.
ScriptCaller: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]
_script_caller: Final = ContextVar[ScriptCaller | None]("script_caller", default=None)
# `SystemExit` counts because libraries such as argparse exit on bad arguments, which a model
# may have chosen. Such an exit must not end the child's siblings.
_FAILURES: Final = (Exception, SystemExit)


class UserCodeError(Exception):
    """A user's function has raised `error`. The message has that error's type and text."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(explain_error(error))
        self.error = error


async def call_on_trio(function: Callable[[], Awaitable[Any]]) -> Any:
    """The `AsyncCaller` of a program that runs trio."""
    return await function()


async def call_function(call_async: AsyncCaller, function: Callable[[], object]) -> Any:
    """Return the value of a user's function, which runs in a thread unless it is async.

    A thread cannot be interrupted, so a cancellation waits for a plain function to return.
    """
    if is_async_function(function):
        return await call_async(function)
    [value] = await in_thread(lambda: [function()])  # trio would refuse a bare coroutine.
    # A lambda or a decorator's wrapper may have hidden an async function.
    if inspect.isawaitable(value):
        try:
            return await call_async(partial(_wait_for, value))
        finally:
            if inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == "CORO_CREATED":
                value.close()  # The call was refused or cancelled, which needs no warning.
    return value


async def _wait_for(awaitable: Awaitable[object]) -> object:
    return await awaitable


def context_with_script_caller(caller: ScriptCaller) -> Context:
    """Return a copy of the present context, in which `call_script` goes through `caller`."""
    context = copy_context()
    context.run(_script_caller.set, caller)
    return context


async def call_script(function: Callable[[], _T]) -> _T:
    """Return the value of a script function. Under trio, the function is simply called."""
    caller = _script_caller.get()
    if caller is None:
        return function()
    value: _T = await caller(function)
    return value


async def call_user_code(function: Callable[[], Awaitable[_T]]) -> _T:
    """Call code that calls a user's function, and raise its failure as `UserCodeError`.

    Only a cancellation and Ctrl-C come out as themselves.
    """
    try:
        return await unprotected(function)
    except _FAILURES as error:
        raise UserCodeError(error) from None
    except BaseExceptionGroup as group:
        if group.split(_FAILURES)[1] is not None:
            raise
        raise UserCodeError(group) from None
