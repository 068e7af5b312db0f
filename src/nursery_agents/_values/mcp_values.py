"""Takes an MCP server's configuration apart into named values, by which secrets are recognised."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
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
    """Yield the server's variables, headers, command and URL, each part with its name."""
    yield from sorted(server.get("env", {}).items())
    yield from sorted(server.get("headers", {}).items())
    yield from _named_arguments(server.get("args", ()))
    for key in ("command", "url"):
        if key in server:
            yield from _with_query_apart(key, server[key])


def named_words(text: str) -> Iterator[tuple[str, str]]:
    """Yield the named words of a text that may be a command line, such as that of `sh -c`."""
    plain = text.split()
    if len(plain) < 2:
        return
    yield from _named_arguments(plain)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    for_shell: list[str] = []
    with suppress(ValueError):  # A quote may stay open.
        for_shell.extend(lexer)
    if for_shell != plain:
        for name, word in _named_arguments(for_shell):
            yield name, word
            if word != text:
                yield from named_words(word)


def possible_secrets(servers: McpServers) -> Iterator[dict[str, str]]:
    """Yield each value of the servers that may be a secret, in the form of an environment."""
    for server in servers.values():
        for name, value in named_values(server):
            if name not in server.get("env", {}):
                words = re.split(r"""[\s/='";]""" if "://" in value else r"""[\s='";]""", value)
                yield from ({"mcp_token": word} for word in words if _TOKEN.fullmatch(word))
            yield from ({label: word} for label, word in named_words(value))
            yield {name: value}


def _named_arguments(arguments: Iterable[str]) -> Iterator[tuple[str, str]]:
    for previous, argument in pairwise(["", *arguments]):
        yield from _with_query_apart(*_name_argument(previous, argument))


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
