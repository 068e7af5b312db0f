"""Works out the tools and the model of a subagent, from its task, its agent and its parent."""

import attrs

from .._tools.tools import SUBAGENT_TOOL, named_own_tools
from .._values.ancestry import Caller, ToolsAndModel
from .._values.model import Model, in_place_of
from .._values.task import Task
from .agent_file import NamedAgent


def all_tools(subagent: Task[object]) -> list[str]:
    """Return the task's tools, with the `subagent` tool if the task may delegate."""
    tools = list(subagent.tools or ())
    if subagent.delegate:
        tools.append(SUBAGENT_TOOL)
    return tools


def excluded_tools(task: Task[object], agent: NamedAgent | None) -> tuple[str, ...]:
    """Return the tools to remove from Pi's defaults, for a task that has no list of tools."""
    own = agent.excluded_tools if agent else ()
    return tuple(dict.fromkeys([*own, *task.parent_defaults.excluded_tools]))


def with_parents_defaults(
    task: Task[object], agent: NamedAgent | None, *, keeps_model: bool, remembered: str | None
) -> Task[object]:
    """Give `task` its parent's tools and model, where neither the task nor its agent chooses.

    Pass `keeps_model` if the task's session already has a model, since that session's history must
    not go to the parent's model. If the parent has a `Model`, pass the session's model as
    `remembered`, since that model may need the parent's server or key.
    """
    defaults = task.parent_defaults
    if keeps_model:
        has_options = remembered is not None and isinstance(defaults.model, Model)
        model = in_place_of(defaults.model, remembered) if has_options else None
        defaults = attrs.evolve(defaults, model=model, thinking=None)
    if defaults.tools is not None and agent is not None:
        kept = tuple(name for name in defaults.tools if name not in agent.excluded_tools)
        defaults = attrs.evolve(defaults, tools=kept)
    filled = agent.fill(task) if agent else task
    return attrs.evolve(task, **defaults.fields_for(filled.tools, filled.model, filled.thinking))


def tools_and_model_of(task: Task[object], agent: NamedAgent | None) -> ToolsAndModel:
    """Return the tools and the model with which the task runs."""
    filled = agent.fill(task) if agent else task
    return ToolsAndModel(
        tools=None if filled.tools is None else tuple(map(str, filled.tools)),
        excluded_tools=excluded_tools(task, agent) if named_own_tools(filled.tools) is None else (),
        model=filled.model,
        thinking=filled.thinking,
    )


def narrow_tools(
    task: Task[object], agent: NamedAgent | None, caller: Caller
) -> tuple[Task[object], list[str]]:
    """Remove from a subagent's task the tools that its agent does not allow.

    An agent cannot add a tool. Return the new task, and the tools that are wanted but that the
    caller lacks.
    """
    offered = all_tools(task)
    wanted = offered if agent is None or agent.tools is None else agent.tools
    excluded = agent.excluded_tools if agent else ()
    kept = [name for name in offered if name in wanted and name not in excluded]
    narrowed = attrs.evolve(
        task, tools=[name for name in kept if name != SUBAGENT_TOOL], delegate=SUBAGENT_TOOL in kept
    )
    return narrowed, [name for name in wanted if name not in caller.tools]
