"""Reads Pi's JSON files, and their values, which may name variables or be a `!command`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from ..._values.start_errors import CannotStartError
from ..settings import LockedError, Settings

_STRING: Final = r'("(?:\\.|[^"\\])*")'
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\n]*")
_LAST_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_VARIABLE: Final = re.compile(r"\$[$!]|\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)", re.ASCII)


def read_with_comments(settings: Settings, file: Path) -> dict[str, Any]:
    """Read a file that may have comments and trailing commas. Raises `CannotStartError`."""
    try:
        return settings.require(file)
    except LockedError:
        raise
    except CannotStartError as error:
        try:
            text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
            content = json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
        except (OSError, ValueError, RecursionError):
            raise error from None
        if not isinstance(content, dict):
            raise
        return content


def tables_in(holder: object) -> dict[str, dict[str, Any]]:
    """Return the values of a JSON object that are objects themselves."""
    items = holder.items() if isinstance(holder, dict) else ()
    return {name: value for name, value in items if isinstance(value, dict)}


def named_texts(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in JSON data, with the nearest key above the string."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from named_texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from named_texts(item, name)


def command_in(value: object) -> str | None:
    return value[1:] if isinstance(value, str) and value.startswith("!") else None


def variables_in(value: object) -> list[str]:
    if not isinstance(value, str) or command_in(value) is not None:
        return []
    return [braced or bare for braced, bare in _VARIABLE.findall(value) if braced or bare]


def without_variables(value: str) -> str:
    return _VARIABLE.sub("", value)


def is_set(value: object, env: Mapping[str, str]) -> bool:
    """Return whether a key is given, and all of its variables have values."""
    return bool(value) and all(env.get(name) for name in variables_in(value))
