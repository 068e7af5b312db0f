"""Claude Code's tools, and Pi's names for them."""

from collections.abc import Iterable
from typing import Final

from ..._tools.answers import ANSWER_TOOL
from ..._tools.tools import SUBAGENT_TOOL, USUAL_TOOLS, DeclaredTool, named_own_tools
from ..._util.json_fields import Record
from ..._values.task import Task
from ..profile import ToolUse
from ..tool_server import SERVER_NAME

SUPERVISOR_PREFIX: Final = f"mcp__{SERVER_NAME}__"
BY_PI_NAME: Final = {
    "bash": "Bash",
    "read": "Read",
    "write": "Write",
    "edit": "Edit",
    "grep": "Grep",
    "find": "Glob",
}
# The rest of Claude Code's tools ask a person, leave the task's folder or outlast the turn.
_OTHERS: Final = ("Agent", "NotebookEdit", "Skill", "WebFetch", "WebSearch")
_PI_NAMES: Final = {own: name for name, own in BY_PI_NAME.items()}


def pi_name(tool: str) -> str:
    """Return the name by which a task knows one of the tools that the model is offered."""
    return _PI_NAMES.get(tool, tool.removeprefix(SUPERVISOR_PREFIX))


def describe(tool: str, arguments: Record) -> ToolUse:
    """Give a call Pi's name and main arguments. The other arguments stay as they are."""
    if tool not in _PI_NAMES:
        return ToolUse(tool, arguments)
    shown = {**arguments}
    if "file_path" in shown:
        shown["path"] = shown.pop("file_path")
    if tool == "Edit":
        old, new = shown.pop("old_string", ""), shown.pop("new_string", "")
        shown["edits"] = [{"oldText": old, "newText": new}]
    return ToolUse(_PI_NAMES[tool], shown)


def explain_unknown(tools: Iterable[str] | None) -> str | None:
    """Say why a task's list of tools cannot be kept, or return None."""
    names = [tool for tool in tools or () if not isinstance(tool, DeclaredTool)]
    known = [*BY_PI_NAME, *_OTHERS]
    for name in names:
        if name == "ls" and "find" not in names:
            return 'it has no tool "ls". Add "find" to `tools`, which also lists folders'
        if name not in (*known, "ls", USUAL_TOOLS):
            return f"it has no tool {name!r}, only {', '.join(known)}"
    return None


def built_in(tools: Iterable[str] | None) -> list[str]:
    """Return Claude Code's names for those of its own tools that a task has."""
    named = named_own_tools(tools)
    names = (*BY_PI_NAME, *_OTHERS) if named is None else named
    return [BY_PI_NAME.get(name, name) for name in names if name != "ls"]


def of_supervisor(task: Task[object]) -> set[str]:
    """Return the names under which the model calls the tools that the supervisor runs."""
    names: list[str] = [tool for tool in task.tools or () if isinstance(tool, DeclaredTool)]
    if task.delegate:
        names.append(SUBAGENT_TOOL)
    if task.output_type is not None:
        names.append(ANSWER_TOOL)
    return {SUPERVISOR_PREFIX + name for name in names}
