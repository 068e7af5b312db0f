"""Works out which tools an agent has, from the keys of its file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from .._tools.tools import CORE_TOOLS, SUBAGENT_TOOL
from .agent_keys import NO, YES, misspelt, normalize
from .front_matter import Field

_READING_TOOLS: Final = ("read", "grep", "find", "ls")
# Patterns and selectors are refused, because what they match differs between extensions and between
# versions of Pi.
_TOOL_NAME: Final = re.compile(r"\w[\w.-]*")
# What other agent programs call each of Pi's tools. Excluding such a name excludes Pi's tool too.
_OTHER_NAMES: Final = {
    "bash": "shell execute terminal run_shell_command run_in_terminal runCommands run_terminal_cmd",
    "read": "view read_file read_many_files",
    "edit": "MultiEdit replace patch apply_patch edit_file editFiles StrReplace",
    "write": "create create_file write_file patch apply_patch editFiles",
    "grep": "search grep_search search_file_content",
    "find": "search glob file_search",
    "ls": "list list_dir list_directory",
    SUBAGENT_TOOL: "subagent task agent",
}
TOOL_NAMES: Final = (*CORE_TOOLS, *" ".join(_OTHER_NAMES.values()).split())
_PI_TOOLS_BY_NAME: Final = {
    normalize(name): [
        tool for tool, others in _OTHER_NAMES.items() if name in (tool, *others.split())
    ]
    for name in TOOL_NAMES
}
# Allowing one of these tools of Claude Code allows Pi's. The other names above are not translated,
# since a tool of an extension may have such a name, and Pi's tool may do more than was meant.
_SAME_TOOLS: Final = {"glob": "find", "multiedit": "edit"}
_READ_ONLY_MODES: Final = ("plan", "readonly")
_OPEN_MODES: Final = (
    *("", "default", "inherit", "auto", "acceptedits", "autoedit"),
    *("bypasspermissions", "yolo", "dangerfullaccess"),
)
_PERMISSIONS_OF_NO_TOOL: Final = ("externaldirectory", "doomloop", "skill")


def read_tools(fields: Mapping[str, Field]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Return the allowed tools and the excluded tools. Raises `BadLineError`.

    The allowed tools are None if the agent has Pi's default tools.
    """
    excluded = _excluded_tools(fields.get("excludeTools"))
    if "permission" in fields:
        excluded += _denied_tools(fields["permission"])
    tools = () if _is_set(fields.get("noTools")) else _allowed_tools(fields.get("tools"))
    if _is_read_only(fields):
        tools = _READING_TOOLS if tools is None else tuple(n for n in tools if n in _READING_TOOLS)
    if tools is not None:
        tools = tuple(name for name in tools if name not in excluded)
    return tools, tuple(dict.fromkeys(excluded))


def describe_foreign_tools(tools: Iterable[str]) -> list[str]:
    """Name each of these tools that Pi itself lacks, with any tool of Pi's that does the same."""
    descriptions = []
    for name in tools:
        if name not in CORE_TOOLS:
            similar = [t for t in _PI_TOOLS_BY_NAME.get(normalize(name), ()) if t in CORE_TOOLS]
            descriptions.append(f"{name} (Pi has {' and '.join(similar)})" if similar else name)
    return descriptions


def _is_set(field: Field | None) -> bool:
    return field is not None and field.choice((*YES, *NO)) in YES


def _is_read_only(fields: Mapping[str, Field]) -> bool:
    modes = [fields[key] for key in ("permissionMode", "sandboxMode") if key in fields]
    for field in modes:
        if normalize(field.text) not in (*_READ_ONLY_MODES, *_OPEN_MODES):
            raise field.error(
                f"cannot be {field.text!r:.80} here: write readonly: true, "
                "or drop the line and list the tools in `tools`"
            )
    is_planning = any(normalize(field.text) in _READ_ONLY_MODES for field in modes)
    # The other values of `mode` say who may call the agent.
    mode = normalize(fields["mode"].text) if "mode" in fields else ""
    is_mode = mode == "ask" or misspelt(mode, _READ_ONLY_MODES) is not None
    return _is_set(fields.get("readonly")) or is_planning or is_mode


def _allowed_tools(field: Field | None) -> tuple[str, ...] | None:
    if field is None:
        return None
    words = field.words
    if words is None:  # One of Pi's extensions reads this as no tools, and another as all tools.
        raise field.error("is empty: write [] for no tools, or drop the line for Pi's usual ones")
    match [word.lower() for word in words]:
        case ["all" | "*" | "inherit"]:
            return None
        case ["none" | "false"]:
            return ()
    names = (_SAME_TOOLS.get(name.lower(), name) for name in _tool_names(field, words))
    return tuple(dict.fromkeys(names))


def _excluded_tools(field: Field | None) -> tuple[str, ...]:
    return () if field is None else _names_to_exclude(field, field.words or ())


def _denied_tools(permission: Field) -> tuple[str, ...]:
    """Return the tools that a `permission` key denies. Any finer rule raises `BadLineError`."""
    denied: list[str] = []
    for field, tool, pattern in _rules(permission):
        effect = field.choice(("allow", "deny", "ask"))
        if effect == "allow":
            continue
        if effect != "deny":
            raise field.error("must be allow or deny; to be asked, give the task `approve`")
        if tool == "*":
            raise field.error("denies every tool: list those to keep in `tools` instead")
        if pattern != "*" or normalize(tool) in _PERMISSIONS_OF_NO_TOOL:
            raise field.error("cannot be denied here: only a whole tool can")
        denied += _names_to_exclude(field, [tool])
    # In a permission, `edit` is every way to change a file, and `bash` is every shell.
    wider = {"edit": "write", "bash": "powershell"}
    return (*denied, *(wider[name] for name in denied if name in wider))


def _rules(permission: Field) -> Iterator[tuple[Field, str, str]]:
    """Yield each rule as the field that has its effect, its tool, and its pattern of arguments."""
    if permission.is_one_of(("",)):
        return
    if permission.is_list:
        for item in permission.items:
            rule = {field.key: field for field in item.fields}
            if rule.keys() != {"action", "resource", "effect"}:
                raise item.error("must have action, resource and effect in each rule")
            yield rule["effect"], rule["action"].text, rule["resource"].text
    elif permission.is_mapping:
        for tool in permission.fields:
            if tool.is_mapping:
                yield from ((pattern, tool.key, pattern.key) for pattern in tool.fields)
            else:
                yield tool, tool.key, "*"
    else:
        yield permission, "*", "*"


def _names_to_exclude(field: Field, words: Iterable[str]) -> tuple[str, ...]:
    """Return the names in `words`, each followed by Pi's own names for that tool.

    A likely mistake raises `BadLineError`, because Pi ignores a name that it does not know.
    """
    names: list[str] = []
    for name in _tool_names(field, words):
        if name.lower() in ("all", "true", "yes"):
            raise field.error("must name each tool; for no tools, write noTools: true")
        if name.startswith("mcp__") and name.count("__") == 1:
            raise field.error(f"has {name!r:.80}, which is a server; name each of its tools")
        pi_names = _PI_TOOLS_BY_NAME.get(normalize(name), [])
        meant = None if pi_names else misspelt(name.lower(), CORE_TOOLS)
        if meant:
            raise field.error(f"has {name!r}; did you mean {meant!r}?")
        names += [name, *pi_names]
    return tuple(names)


def _tool_names(field: Field, words: Iterable[str]) -> tuple[str, ...]:
    names = [word.lower() if word.lower() in CORE_TOOLS else word for word in words]
    for name in names:
        if not _TOOL_NAME.fullmatch(name):
            raise field.error(f"has {name!r:.80}, which is not a tool's exact name")
    return tuple(dict.fromkeys(names))
