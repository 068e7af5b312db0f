"""The questions that an agent puts to the user's program, and the types of their callbacks."""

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
