"""What a runner knows of its harnesses before a child is opened."""

from typing import Any

from ..._tools.tools import named_own_tools
from ..._values.model import full_name
from ..._values.task import Task
from ...acp.locate import explain_unknown
from ...acp.options import AcpOptions
from ...acp.profiles import profile_for
from ...process.environment import environment


def explain_harness_refusal(task: Task[object], options: AcpOptions) -> str | None:
    """Say why the task's harness cannot run the task, or return None. This does not block."""
    assert task.harness is not None
    unknown = explain_unknown(task.harness, options.commands)
    if unknown is not None:
        return unknown
    refusal = profile_for(task).explain_refusal()
    if task.parent_defaults.excluded_tools and named_own_tools(task.tools) is None:
        refusal = "it cannot take its parent's list of excluded tools. Give it a list of `tools`"
    return None if refusal is None else f"the harness {task.harness!r} is refused: {refusal}"


def describe_harness(task: Task[object], options: AcpOptions) -> dict[str, Any]:
    """Describe the defaults that the task's harness and a runner give the task. This may block."""
    defaults = profile_for(task).describe_defaults(environment(options.env, task.env))
    chosen = {"model": full_name(task.model), "thinking": task.thinking}
    described = {"runner": task.harness, "env": dict(options.env), **defaults}
    return described | {name: value for name, value in chosen.items() if value is not None}
