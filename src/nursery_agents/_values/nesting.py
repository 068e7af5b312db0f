"""Limits how deeply agents start other agents, and refuses cycles of named agents.

The depth and the chain of agents travel in the environment variables of the extension
`pi-subagent`, so the limits also hold across programs.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Final

from .lifecycle import StopReason
from .start_errors import CannotStartError

_DEPTH: Final = "PI_SUBAGENT_DEPTH"
_MAX_DEPTH: Final = "PI_SUBAGENT_MAX_DEPTH"
_STACK: Final = "PI_SUBAGENT_STACK"
_PREVENT_CYCLES: Final = "PI_SUBAGENT_PREVENT_CYCLES"
GUARD_VARIABLES: Final = (_DEPTH, _MAX_DEPTH, _STACK, _PREVENT_CYCLES)
_DEFAULT_MAX_DEPTH: Final = 3


def variables_for_child(
    env: Mapping[str, str], agent: str | None, above: Sequence[str | None] = ()
) -> dict[str, str]:
    """Return the variables for a new child. Too much depth, or a cycle, raises `CannotStartError`.

    `env` gives the depth of this program. `above` has the named agent of each of the child's
    ancestors within this program, or None for an ancestor that has no named agent.
    """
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
