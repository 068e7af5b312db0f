"""Guards on a subagent's tools, and on depth and cycles in the variables of `pi-subagent`."""

import json
from collections.abc import Mapping, Sequence
from typing import Final

import attrs

from .._tools.tools import SUBAGENT_TOOL
from .._values.ancestry import Caller, ToolsAndModel
from .._values.lifecycle import StopReason
from .._values.task import Task
from .agent_file import NamedAgent
from .locate import CannotStartError

_DEPTH: Final = "PI_SUBAGENT_DEPTH"
_MAX_DEPTH: Final = "PI_SUBAGENT_MAX_DEPTH"
_STACK: Final = "PI_SUBAGENT_STACK"
_PREVENT_CYCLES: Final = "PI_SUBAGENT_PREVENT_CYCLES"
GUARD_VARIABLES: Final = (_DEPTH, _MAX_DEPTH, _STACK, _PREVENT_CYCLES)
_DEFAULT_MAX_DEPTH: Final = 3


def all_tools(subagent: Task[object]) -> list[str]:
    return [*(subagent.tools or ()), *[SUBAGENT_TOOL] * subagent.delegate]


def excluded_tools(task: Task[object], agent: NamedAgent | None) -> tuple[str, ...]:
    """The tools to take from Pi's usual ones, if neither the task nor its agent has a list."""
    own = agent.excluded_tools if agent else ()
    return tuple(dict.fromkeys([*own, *task.parent_defaults.excluded_tools]))


def with_parents_defaults(
    task: Task[object], agent: NamedAgent | None, *, keeps_model: bool
) -> Task[object]:
    """`task`, with its parent's tools and model where neither it nor its agent chooses any.

    With `keeps_model`, its session has a model, whose history must not go to the parent's.
    """
    defaults = task.parent_defaults
    if keeps_model:
        defaults = attrs.evolve(defaults, model=None, thinking=None)
    if defaults.tools is not None and agent is not None:
        kept = tuple(name for name in defaults.tools if name not in agent.excluded_tools)
        defaults = attrs.evolve(defaults, tools=kept)
    filled = agent.fill(task) if agent else task
    return attrs.evolve(task, **defaults.fields_for(filled.tools, filled.model, filled.thinking))


def chosen_by(task: Task[object], agent: NamedAgent | None) -> ToolsAndModel:
    """The tools and the model with which the task runs."""
    filled = agent.fill(task) if agent else task
    return ToolsAndModel(
        tools=None if filled.tools is None else tuple(map(str, filled.tools)),
        excluded_tools=excluded_tools(task, agent) if filled.tools is None else (),
        model=filled.model,
        thinking=filled.thinking,
    )


def narrow_tools(
    task: Task[object], agent: NamedAgent | None, caller: Caller
) -> tuple[Task[object], list[str]]:
    """A subagent's task, whose tools its agent can only narrow, and those that it wants in vain."""
    held = all_tools(task)
    wanted = held if agent is None or agent.tools is None else agent.tools
    kept = [
        name for name in held if name in wanted and not (agent and name in agent.excluded_tools)
    ]
    heir = attrs.evolve(
        task, tools=[name for name in kept if name != SUBAGENT_TOOL], delegate=SUBAGENT_TOOL in kept
    )
    return heir, [name for name in wanted if name not in caller.tools]


def descend(
    env: Mapping[str, str], agent: str | None, above: Sequence[str | None] = ()
) -> dict[str, str]:
    """The variables for a child below `env` and the agents `above`. Raises `CannotStartError`."""
    depth = _count(env, _DEPTH, 0) + len(above)
    max_depth = _count(env, _MAX_DEPTH, _DEFAULT_MAX_DEPTH)
    stack = [*_stack(env), *(name.strip() for name in above if name is not None)]
    prevent_cycles = _prevents_cycles(env)
    if depth >= max_depth:
        raise _refusal(f"this is at depth {depth}, and {_MAX_DEPTH} is {max_depth}")
    if agent is not None:
        is_cycle = agent.casefold() in (name.casefold() for name in stack)
        stack.append(agent)
        if is_cycle and prevent_cycles:
            raise _refusal(
                f"{' > '.join(stack)} is a cycle; to allow it, set {_PREVENT_CYCLES}=false"
            )
    return {
        _DEPTH: str(depth + 1),
        _MAX_DEPTH: str(max_depth),
        _STACK: json.dumps(stack),
        _PREVENT_CYCLES: "1" if prevent_cycles else "0",
    }


def _count(env: Mapping[str, str], name: str, default: int) -> int:
    text = env.get(name, "").strip() or str(default)
    if not text.isdecimal():
        raise _refusal(f"{name} must be a whole number")
    return int(text)


def _stack(env: Mapping[str, str]) -> list[str]:
    try:
        stack = json.loads(env.get(_STACK, "").strip() or "[]")
    except (ValueError, RecursionError):
        stack = None
    if not isinstance(stack, list) or not all(isinstance(name, str) for name in stack):
        raise _refusal(f"{_STACK} must be a JSON array of names")
    return stack


def _prevents_cycles(env: Mapping[str, str]) -> bool:
    match env.get(_PREVENT_CYCLES, "").strip().lower():
        case "" | "1" | "true" | "yes" | "on":
            return True
        case "0" | "false" | "no" | "off":
            return False
    raise _refusal(f"{_PREVENT_CYCLES} must be true or false")


def _refusal(reason: str) -> CannotStartError:
    return CannotStartError(reason, StopReason.DELEGATION_REFUSED)
