"""Takes an MCP server's configuration apart into named values, by which secrets are recognised."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Final
from urllib.parse import unquote

from .mcp_servers import McpServers

_OPTION_WITH_VALUE: Final = re.compile(r"-+([\w-]+)=(.*)", re.DOTALL)
_OPTION_BEFORE_VALUE: Final = re.compile(r"--?(?!no-|disable-|skip-)\w[\w-]*")
# An argument may pass on a variable or a header, as `TOKEN=x` and `Authorization: x` do.
_VARIABLE: Final = re.compile(r"(\w+)=([^=\s][^\s;]*)")
_HEADER: Final = re.compile(r"([\w-]+):(?!//) *(.+)")
_OPTIONS_FOR_SETTINGS: Final = frozenset({"argument", "e", "env", "H", "header", "headers"})
# A token may have no telling name, as in the path of a URL. Such a token has a long run of letters
# and digits, which the name of a package or a file seldom has.
_TOKEN: Final = re.compile(r"(?=.*[A-Za-z0-9]{20})(?=.*\d)(?=.*[A-Za-z])[\w+-]+", re.ASCII)


def named_values(server: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the server's variables, headers, arguments and URL, each part with its name."""
    yield from sorted(server.get("env", {}).items())
    yield from sorted(server.get("headers", {}).items())
    for previous, argument in pairwise(["", *server.get("args", ())]):
        yield from _with_query_apart(*_name_argument(previous, argument))
    if "url" in server:
        yield from _with_query_apart("url", server["url"])


def possible_secrets(servers: McpServers) -> Iterator[dict[str, str]]:
    """Yield each value of the servers that may be a secret, in the form of an environment."""
    for server in servers.values():
        for name, value in named_values(server):
            if name not in server.get("env", {}):
                words = re.split(r"[\s/=]" if "://" in value else r"[\s=]", value)
                yield from ({"mcp_token": word} for word in words if _TOKEN.fullmatch(word))
            yield {name: value}


def _name_argument(previous: str, argument: str) -> tuple[str, str]:
    """Return the name of an argument's option, variable or header, and the argument's value."""
    name = "argument"
    option = _OPTION_WITH_VALUE.fullmatch(argument)
    if option:
        name, argument = option.groups()
    elif _OPTION_BEFORE_VALUE.fullmatch(previous) and not argument.startswith("--"):
        name = previous.lstrip("-")
    setting = _VARIABLE.fullmatch(argument) or _HEADER.fullmatch(argument)
    if setting and name in _OPTIONS_FOR_SETTINGS:
        return setting[1], setting[2]
    return name, argument


def _with_query_apart(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield the value. The settings in the query of a URL come apart, under their own names."""
    address, _, query = value.partition("?") if "://" in value else (value, "", "")
    yield name, address
    for setting in filter(None, query.split("&")):
        key, _, quoted = setting.partition("=")
        yield key, quoted
        yield key, unquote(quoted)
