"""Checking and naming the functions that a user gives as tools and callbacks."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, TypeGuard

_ARGUMENTS: Final = {"approve": "a ToolRequest", "on_dialog": "a Dialog", "verify": "a Work"}


def is_async_function(function: object) -> TypeGuard[Callable[..., Awaitable[Any]]]:
    """Whether `function` is an async function, or an object with an async `__call__`."""
    return any(map(inspect.iscoroutinefunction, _code_of(function)))


def require_callback(name: str, function: object) -> None:
    """Raise `TypeError` unless a call of `function` would run its code and give a value."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")
    for each in _code_of(function):
        if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
            raise TypeError(f"{name} must return its value, and cannot be a generator")


def require_one_argument(name: str, function: Callable[..., object]) -> None:
    """Raise `TypeError` unless `function` is a callback that can be called with one argument."""
    require_callback(name, function)
    try:
        # A decorator's wrapper may take other arguments than the function that it wraps.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return
    try:
        signature.bind(None)
    except TypeError as error:
        raise TypeError(f"{name} must take one argument, {_ARGUMENTS[name]}: {error}") from None


def _code_of(function: object) -> tuple[object, ...]:
    while isinstance(function, partial):
        function = function.func
    return (function, type(function).__call__) if callable(function) else ()


def name_of_function(function: object) -> str:
    """Return a callback's name, without a partial's arguments, which may be secret."""
    plain = getattr(function, "func", function)
    return getattr(plain, "__qualname__", type(plain).__qualname__)
