"""The questions that an agent puts to the user's program, and the callbacks that answer them."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias, TypeGuard

import attrs

from .._util.public import public_in

_ARGUMENTS: Final = {"approve": "a ToolRequest", "on_dialog": "a Dialog", "verify": "a Work"}


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class ToolRequest:
    """A tool call that has not run yet.

    Attributes:
        child_id: The agent that makes the call, which may be a subagent of the task's agent.
        call_id: The same id as in the call's `ToolStarted` event.
        name: The tool's name.
        arguments: The arguments as JSON data, in the form that the tool gets. Changing them has no
            effect on the call.
        cwd: The folder where the agent works, which is inside its worktree if it has one.
    """

    child_id: str
    call_id: str
    name: str
    arguments: dict[str, Any]
    cwd: Path


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Dialog:
    """A question from one of Pi's extensions.

    Attributes:
        kind: Answer "confirm" with True or False, "select" with one of `options`, and the other
            kinds with any text.
        text: The message to confirm, an input's placeholder, or an editor's first text.
    """

    child_id: str
    kind: Literal["confirm", "select", "input", "editor"]
    title: str
    text: str = ""
    options: tuple[str, ...] = ()


Approver: TypeAlias = Callable[[ToolRequest], Awaitable[bool | str] | bool | str]
DialogHandler: TypeAlias = Callable[[Dialog], Awaitable[bool | str | None] | bool | str | None]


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
