"""Reading the file of `--mcp`. No error shows a value from the file, which may be a secret."""

import json
import os
import re
from functools import partial
from typing import Any, Final

from .._values.mcp_servers import McpServers, checked_servers, is_turned_off
from .exits import UsageError

_MAX_BYTES: Final = 2**20
_REFERENCE: Final = re.compile(r"\$\{(env:|input:)?([A-Za-z_][\w-]*)(?::-([^}]*))?\}")
# Each pattern has a string of JSON as its first group, so that it matches nothing inside a string.
_STRING: Final = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT_OR_FENCE: Final = re.compile(rf"{_STRING}|//.*|/\*[\s\S]*?(?:\*/|\Z)|```\w*")
_TRAILING_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


def read_mcp_file(path: str) -> McpServers:
    """Return the servers in a JSON file, with their variables filled in. Raises `UsageError`."""
    if path.lstrip().startswith("{"):
        raise UsageError("--mcp takes a file, so that no secret is on the command line")
    flag = f"--mcp {path}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{flag}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{flag} has over {_MAX_BYTES:,} bytes")
    try:
        content = json.loads(_plain_json(data.decode(json.detect_encoding(data))))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{flag} is not JSON: {error}") from None
    try:
        servers = checked_servers(_with_variables(_table_in(content)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{flag}: {error}") from None
    if not servers:
        raise UsageError(f"{flag} has no server that is turned on")
    return servers


def _plain_json(text: str) -> str:
    """Put spaces in place of comments, Markdown fences and trailing commas."""
    for pattern in (_COMMENT_OR_FENCE, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    return text


def _table_in(content: Any) -> Any:
    """Return the servers of a client's file, which may have that client's other settings too."""
    match content:
        case {"mcpServers": table}:
            return table
        case {"servers": {"command": str()} | {"url": str()}}:  # This is a server of that name.
            return content
        case {"servers": table}:
            return table
    return content


def _with_variables(table: Any) -> Any:
    """Fill in the variables of the servers that are on. `checked_servers` refuses a bad shape."""
    if not isinstance(table, dict):
        return table
    filled = dict(table)
    for name, server in table.items():
        where = f"mcp[{name!r}]"
        if isinstance(server, dict) and not is_turned_off(where, server):
            filled[name] = _filled(where, server, depth=2)
    return filled


def _filled(where: str, value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _filled(where, each, depth - 1) for key, each in value.items()}
    if isinstance(value, list) and depth:
        return [_filled(where, each, depth - 1) for each in value]
    return _REFERENCE.sub(partial(_value_of, where), value) if isinstance(value, str) else value


def _value_of(where: str, reference: re.Match[str]) -> str:
    kind, name, default = reference.groups()
    if kind == "input:":
        raise ValueError(
            f"{where} has ${{input:{name}}}, which only an editor asks for. "
            "Put the value in a variable, and write ${VARIABLE}"
        )
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"{where} needs the variable {name}, which is not set")
    return os.environ[name]
