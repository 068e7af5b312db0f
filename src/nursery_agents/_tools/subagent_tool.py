"""The description and parameters of the `subagent` tool, as a model sees them.

The classes here have comments in place of docstrings, because a docstring would become part of
the schema that the model is given.
"""

from typing import Annotated, Any, Final, Literal, cast

import attrs

from .answers import answer_format
from .tools import SUBAGENT_TOOL, declarations, declare, read_arguments, unpack_arguments

MAX_TASKS: Final = 100
_DESCRIPTION: Final = (
    "Hand work to subagents: other agents, each with a context of its own, that work in your "
    "folder with your tools or fewer. Give `task` for one, or `tasks` for several at once. The "
    "call returns their answers, unless you set `background`."
)

Mode = Literal["independent", "forked", "persistent"]


# One task for one subagent.
@attrs.frozen(kw_only=True)
class Assignment:
    task: Annotated[str, "What to do, and what to report back."] = ""
    agent: Annotated[str, "A named agent, as the action `agents` lists them."] = ""
    tools: Annotated[list[str] | None, "Only these of your tools. Default: all of them."] = None
    context: Annotated[
        Mode | None,
        "independent (default): it knows only its task. forked: it starts from a copy of this "
        "conversation. persistent: it goes on with the conversation named in `session`.",
    ] = None
    session: Annotated[str, "A name of your choice, for a persistent conversation."] = ""


# The arguments of one call of the tool.
@attrs.frozen(kw_only=True)
class SubagentCall(Assignment):
    tasks: Annotated[
        list[Assignment], "Several tasks. Each takes what it leaves out from the fields above."
    ] = attrs.field(factory=list)
    limit: Annotated[int | None, "How many of `tasks` may run at once."] = None
    timeout: Annotated[float | None, "Seconds that each may run."] = None
    idle_timeout: Annotated[float | None, "Seconds that each may go without progress."] = None
    background: Annotated[bool, "Return their ids at once. You get the answers later."] = False
    action: Annotated[
        Literal["run", "status", "wait", "steer", "cancel", "agents"],
        "run (default) starts tasks. status shows your subagents, wait gives their answers, steer "
        "sends one a message, cancel stops them, and agents lists the named agents.",
    ] = "run"
    id: Annotated[str, "One subagent. Without it, status, wait and cancel apply to all."] = ""
    message: Annotated[str, "For steer."] = ""
    offset: Annotated[int, "For wait with an id: the character to read a long answer from."] = 0


# The arguments of a call from a person's interactive Pi, whose subagents may outlive that Pi.
@attrs.frozen(kw_only=True)
class DetachableCall(SubagentCall):
    detach: Annotated[
        bool, "Like background, and they go on after Pi has quit. Only if the user asks for that."
    ] = False


async def read_call(arguments: dict[str, Any], kind: type[SubagentCall]) -> SubagentCall:
    """Validate and convert the arguments of a call, or raise `ToolError`."""
    parameters = answer_format(kind)
    unpacked = unpack_arguments(parameters, arguments)
    return cast("SubagentCall", await read_arguments(parameters, unpacked))


def declaration(kind: type[SubagentCall] = SubagentCall) -> dict[str, Any]:
    """Return the tool's name, description and parameters."""
    return declare(SUBAGENT_TOOL, _DESCRIPTION, answer_format(kind))


def offered_tools(tools: tuple[str, ...] | None, *, delegates: bool) -> list[dict[str, Any]]:
    """Return the declaration of each tool that the supervisor runs for a child."""
    return [*declarations(tools), declaration()] if delegates else declarations(tools)
