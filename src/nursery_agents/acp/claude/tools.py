"""Claude Code's tools, and Pi's names for them."""

from typing import Final

from ..._util.json_fields import Record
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
