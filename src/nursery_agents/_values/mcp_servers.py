"""The MCP servers of a task: their checked form, and the names of their tools.

Any value of a server may be a secret, so no error here shows a value.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Final, TypeAlias
from urllib.parse import urlsplit

McpServers: TypeAlias = Mapping[str, Mapping[str, Any]]

# Pi shortens a long name of a tool, which would then have only a part of a longer server's name.
_SERVER_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,48}")
_HEADER_NAME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VARIABLE_NAME: Final = re.compile(r"[^=\0]+")
_EXPOSURES: Final = ("direct", "codemode", "deferred", "hidden")
_TYPES: Final = {"command": ("stdio",), "url": ("http", "streamable-http")}
_KEYS_OF_KIND: Final = {"command": ("command", "args", "env", "cwd"), "url": ("url", "headers")}
_SIGN_IN: Final = "Give a token in 'headers', or keep the server in Pi's mcp.json"
_ADVICE: Final = {"oauth": _SIGN_IN, "auth": _SIGN_IN, "envFile": "Give the variables in 'env'"}


def checked_servers(servers: Mapping[str, Any] | None) -> McpServers:
    """Return a checked copy of `Task.mcp`, without the servers that are turned off."""
    if servers is None:
        return {}
    example = "{'db': {'command': 'db-mcp'}}"
    if not isinstance(servers, Mapping):
        raise TypeError(f"mcp must be a mapping such as {example}, not {type(servers).__name__}")
    if servers.keys() - {"$schema"} == {"mcpServers"}:  # This is the whole of a client's file.
        return checked_servers(servers["mcpServers"])
    checked: dict[str, Mapping[str, Any]] = {}
    for name, server in servers.items():
        if not isinstance(name, str) or not _SERVER_NAME.fullmatch(name):
            raise ValueError(
                f"the name {name!r:.60} in mcp must have 1 to 48 letters, digits, '_' and '-'"
            )
        if not isinstance(server, Mapping):
            raise TypeError(f"mcp[{name!r}] must be a mapping, as in {example}")
        if is_turned_off(f"mcp[{name!r}]", server):
            continue
        if tool_prefix(name) in map(tool_prefix, checked):
            raise ValueError(f"mcp has {name!r} twice, because Pi takes '-' and '_' for the same")
        checked[name] = _checked_server(f"mcp[{name!r}]", server)
    return checked


def tool_prefix(server: str) -> str:
    """Return the text with which the names of a server's tools begin."""
    return f"mcp__{server.replace('-', '_')}__"


def servers_named_in(tools: Iterable[str], servers: McpServers) -> McpServers:
    """Return the servers of which `tools` names at least one tool."""
    names = list(tools)
    return {
        name: server
        for name, server in servers.items()
        if any(tool.startswith(tool_prefix(name)) for tool in names)
    }


def is_turned_off(where: str, server: Mapping[str, Any]) -> bool:
    """Return whether a server is turned off. An error calls the server `where`."""
    for key in ("enabled", "disabled"):
        if not isinstance(server.get(key, True), bool):
            raise TypeError(f"{where}[{key!r}] must be True or False")
    return bool(server.get("disabled", False) or not server.get("enabled", True))


def _checked_server(where: str, server: Mapping[str, Any]) -> dict[str, Any]:
    if server.get("type") == "sse":
        raise ValueError(f"{where}: Pi does not speak SSE. Give the server's streamable HTTP URL")
    kinds = [kind for kind in _TYPES if kind in server]
    if len(kinds) != 1:
        raise ValueError(f"{where} needs either a 'command' or a 'url'")
    [kind] = kinds
    _choice(_TYPES[kind], f"{where}['type']", server.get("type", _TYPES[kind][0]))
    allowed = [*_KEYS_OF_KIND[kind], *_CHECKS_FOR_ANY_KIND]
    checks = {**_CHECKS, **_CHECKS_FOR_ANY_KIND}
    checked = {}
    for key, value in server.items():
        if key in allowed:
            checked[key] = checks[key](f"{where}[{key!r}]", value)
        elif key not in ("type", "enabled", "disabled"):
            advice = _ADVICE.get(key, f"A server with a {kind!r} takes {', '.join(allowed)}")
            raise ValueError(f"{where} takes no {key!r:.40}. {advice}")
    return checked


def _text(where: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{where} must be a str, not {type(value).__name__}")
    if "\0" in text:
        raise ValueError(f"{where} contains NUL")
    return text


def _path(where: str, value: object) -> str:
    path = _text(where, value)
    if not path.strip():
        raise ValueError(f"{where} is empty")
    return path


def _arguments(where: str, value: object) -> list[str]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise TypeError(f"{where} must be a list, not {type(value).__name__}")
    return [_text(f"{where}[{index}]", each) for index, each in enumerate(value)]


def _url(where: str, value: object) -> str:
    url = _text(where, value)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise ValueError(f"{where} must be an address such as http://localhost:8000/mcp")
    if "@" in parts.netloc:
        raise ValueError(f"{where} takes no login, so give an Authorization header")
    return url


def _header(where: str, value: object) -> str:
    text = _text(where, value)
    if not (text.isascii() and text.isprintable()):
        raise ValueError(f"{where} has a character that an HTTP header cannot carry")
    return text


def _seconds(where: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{where} must be a number of seconds above 0")
    return float(value)


def _choice(choices: tuple[str, ...], where: str, value: object) -> object:
    if value not in choices:
        raise ValueError(f"{where} must be {' or '.join(map(repr, choices))}")
    return value


def _table(
    names: re.Pattern[str], check: Callable[[str, object], object], where: str, value: object
) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{where} must be a mapping, not {type(value).__name__}")
    if not all(isinstance(name, str) and names.fullmatch(name) for name in value):
        raise ValueError(f"{where} has a key that is not a valid name")
    return {name: check(f"{where}[{name!r}]", each) for name, each in value.items()}


_CHECKS: Final[dict[str, Callable[[str, object], object]]] = {
    "command": _path,
    "args": _arguments,
    "env": partial(_table, _VARIABLE_NAME, _text),
    "cwd": _path,
    "url": _url,
    "headers": partial(_table, _HEADER_NAME, _header),
}
_CHECKS_FOR_ANY_KIND: Final[dict[str, Callable[[str, object], object]]] = {
    "timeout": _seconds,
    "description": _text,
    "protocol": partial(_choice, ("auto", "2026-07-28")),
    "exposure": partial(_choice, _EXPOSURES),
    "toolExposure": partial(_table, re.compile(".+"), partial(_choice, _EXPOSURES)),
}
