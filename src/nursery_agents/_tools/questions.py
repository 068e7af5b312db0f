"""What an agent asks of the program that runs it."""

import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs

from .._util.public import public_in


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class ToolRequest:
    """A tool call that has not run yet.

    Attributes:
        child_id: The agent that asks, which may be a subagent of the task's own.
        call_id: As in its `ToolStarted` event.
        arguments: JSON data. Changing it changes nothing.
        cwd: Where that agent works, which is in its worktree if it has one.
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
        kind: "confirm" takes True or False, "select" one of `options`, and the others any text.
        text: The message to confirm, an input's placeholder, or what an editor starts with.
    """

    child_id: str
    kind: Literal["confirm", "select", "input", "editor"]
    title: str
    text: str = ""
    options: tuple[str, ...] = ()


Approver: TypeAlias = Callable[[ToolRequest], Awaitable[bool | str]]
DialogHandler: TypeAlias = Callable[[Dialog], Awaitable[bool | str | None]]


def is_async_function(function: object) -> bool:
    return callable(function) and any(
        map(inspect.iscoroutinefunction, (function, type(function).__call__))
    )


def name_of_function(function: object) -> str:
    plain = getattr(function, "func", function)  # A partial's arguments may be secret.
    return getattr(plain, "__qualname__", type(plain).__qualname__)
