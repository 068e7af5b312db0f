"""Codex's own tools: which lists of them can be enforced, and how their calls read."""

from collections.abc import Collection
from typing import Final

from ..._tools.answers import ANSWER_TOOL
from ..._tools.tools import CORE_TOOLS, SUBAGENT_TOOL
from ..._util.json_fields import Record, field, object_at, objects_in
from ..profile import ToolUse

_OTHER_TOOLS: Final = ("view_image", "web_search")
_NO_WRITES: Final = "nursery_agents_no_writes"
# These features add tools that no list can name.
_UNLISTED: Final = (
    *("apps", "browser_use", "computer_use", "image_generation", "tool_suggest"),
    *("skill_search", "standalone_web_search", "request_permissions_tool"),
)


def explain_list_refusal(names: Collection[str]) -> str | None:
    known = (*CORE_TOOLS, *_OTHER_TOOLS)
    unknown = [name for name in names if name not in (*known, SUBAGENT_TOOL, ANSWER_TOOL)]
    if unknown:
        return f'it has no tool {unknown[0]!r} to list, only {", ".join(known)}, or "*" for all'
    by_shell = [name for name in names if name in CORE_TOOLS]
    if by_shell and "bash" not in names:
        return (
            f"it has {by_shell[0]!r} only through its shell, which can do anything. "
            'Add "bash" to `tools`, or list only Python functions'
        )
    return None


def has_shell(names: Collection[str] | None) -> bool:
    return names is None or "bash" in names


def approval_mode(names: Collection[str] | None) -> str:
    """Return a mode in which nobody is asked. Our own sandbox takes the place of Codex's."""
    return "agent-full-access" if has_shell(names) else f"permission-profile:{_NO_WRITES}"


def settings_for_list(names: Collection[str]) -> Record:
    """Return the settings that leave Codex only these of its own tools."""
    features = dict.fromkeys(_UNLISTED, False)
    features["shell_tool"] = has_shell(names)
    features["view_image"] = "view_image" in names or "read" in names
    settings: Record = {"features": features}
    if "web_search" not in names:
        settings["web_search"] = "disabled"
    if not has_shell(names):
        # No setting takes `apply_patch` from Codex's own models, so each patch is rejected.
        settings["default_permissions"] = _NO_WRITES
        settings["permissions"] = {_NO_WRITES: {"extends": ":read-only"}}
    return settings


def is_command(call: Record) -> bool:
    return call.get("name") == "exec_command"


def mcp_server_of(call: Record) -> str | None:
    if object_at(call, "_meta").get("is_mcp_tool_call") is not True:
        return None
    return field(object_at(call, "rawInput"), "server", "")


def describe(call: Record) -> ToolUse | None:
    """Give a call Pi's name, or return None if Pi has no such tool.

    Of a command that only reads, lists or searches, the adapter sends a title in its place.
    """
    title = field(call, "title", "")
    server = mcp_server_of(call)
    if server is not None:
        raw = object_at(call, "rawInput")
        arguments = raw.get("arguments")
        name = f"mcp__{server}__{field(raw, 'tool', '')}"
        return ToolUse(name, arguments if isinstance(arguments, dict) else {})
    paths = [field(each, "path", "") for each in objects_in(call, "locations")]
    match call.get("kind"):
        case "execute":
            return ToolUse("bash", {"command": title})
        case "read" if paths:
            return ToolUse("read", {"path": paths[0]})
        case "read" if is_command(call):
            return ToolUse("ls", {"path": title.partition("'")[2].removesuffix("'") or "."})
        case "search" if is_command(call):
            return ToolUse("grep", {"pattern": title.partition("'")[2].rpartition("'")[0]})
        case "edit":
            changed = [field(each, "path", "") for each in objects_in(call, "content")]
            return ToolUse("edit", {"path": next(iter(changed), ""), "paths": changed})
        case _:
            return None
