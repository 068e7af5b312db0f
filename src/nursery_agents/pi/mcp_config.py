"""Translates a task's MCP servers into what `mcp.mjs` needs."""

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Final

from .._values.mcp_servers import McpServers, servers_named_in, tool_prefix
from .._values.start_errors import CannotStartError
from .._values.task import Task
from .settings import Settings

_BUILT_IN: Final = "builtin:mcp"
_NO_PROVIDER: Final = "nursery-agents:none"
# Pi runs a value that begins with `!`, and expands `$NAME`. A `$` before either sign escapes it.
_SPECIAL: Final = re.compile(r"^!|\$")


def mcp_config(task: Task[object], settings: Settings) -> dict[str, Any] | None:
    """Return the configuration of `mcp.mjs`, which has no secret, or None.

    This may block. Raises `CannotStartError`.
    """
    if not task.mcp:
        return None
    for name, server in task.mcp.items():
        # Node would report a missing folder as a missing program.
        if not settings.path(server.get("cwd", "."), settings.cwd).is_dir():
            raise CannotStartError(f"the cwd of the MCP server {name} is not a folder")
    return {"usesFiles": _uses_mcp_files(settings), "namedTools": task.tools or ()}


def servers_for_pi(servers: McpServers) -> str:
    """Return the servers as JSON, with their secrets, for the private channel to `mcp.mjs`."""
    return json.dumps({name: _entry(server) for name, server in servers.items()})


def tool_patterns(task: Task[object]) -> list[str]:
    """Return what adds the tools of each server to `task.tools`, unless that list chooses some."""
    chosen = servers_named_in(task.tools or (), task.mcp)
    return [f"{tool_prefix(name)}*" for name in task.mcp if name not in chosen]


def _entry(server: Mapping[str, Any]) -> dict[str, Any]:
    entry = {"exposure": "direct", **server}
    for key in entry.keys() & {"env", "headers"}:
        entry[key] = {name: _SPECIAL.sub(r"$\g<0>", value) for name, value in server[key].items()}
    if "url" in server and "authorization" not in map(str.lower, server.get("headers", ())):
        # Pi would otherwise open the user's `mcp-auth.json`, and send any login that it finds.
        entry["auth"] = {"provider": _NO_PROVIDER}
    return entry


def _uses_mcp_files(settings: Settings) -> bool:
    """Return whether Pi would start the servers in the user's and the project's `mcp.json`."""
    if settings.has_switch("--no-mcp"):
        return False
    if _BUILT_IN in settings.options("--extension", "-e"):
        return True
    if settings.has_switch("--no-extensions", "-ne"):
        return False
    is_on = True
    for listed in settings.in_force.values():
        entries = listed.get("extensions")
        texts = map(str, entries if isinstance(entries, list) else ())
        signs = {text[:1] for text in texts if fnmatchcase(_BUILT_IN, text[1:])}
        if "-" in signs or "+" in signs or "!" in signs:
            is_on = "+" in signs and "-" not in signs
    return is_on
