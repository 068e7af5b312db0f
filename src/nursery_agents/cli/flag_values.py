"""Naming flags, and reading their values: lengths of time, sizes, names and variables."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Final

import cyclopts

from .._secrets.detection import looks_like_variable_name
from .exits import UsageError

Repeated = Annotated[list[str] | None, cyclopts.Parameter(json_list=False)]
_SIZE: Final = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


def flag_for(field_name: str) -> str:
    """Return a flag as the user types it, such as `--node-timeout` for `node_timeout`."""
    return "--" + field_name.replace("_", "-")


def split_names(text: str) -> list[str]:
    """Return the names in a flag's value, which commas or spaces separate."""
    return text.replace(",", " ").split()


def parse_duration(text: str) -> float | None:
    """Return the seconds in a number with a unit, or None if `text` is no such thing."""
    # A unit may be a capital and may follow a space. So 30M is minutes, and not cyclopts's months.
    spelling = re.sub(" (?=[a-z])", "", text.lower())
    with suppress(cyclopts.CoercionError, OverflowError):
        duration: timedelta = cyclopts.convert(timedelta, [spelling])
        if duration >= timedelta(0):
            return duration.total_seconds()
    return None


def parse_seconds(text: str) -> float:
    """Return the seconds in a number with a unit, or in a bare number. Raises `ValueError`."""
    seconds: float | None
    try:
        seconds = float(text)
    except ValueError:
        seconds = parse_duration(text)
    if seconds is None or not seconds >= 0:  # Unlike `seconds < 0`, this also refuses NaN.
        raise ValueError("it takes seconds, or a time such as 8h, 90m or 30s")
    return seconds


def _convert_to_seconds(_type: object, tokens: Sequence[cyclopts.Token]) -> float:
    return parse_seconds(tokens[0].value)


# The annotation of a flag that takes a length of time.
DURATION: Final = cyclopts.Parameter(converter=_convert_to_seconds, metavar="TIME")


def parse_memory(text: str) -> float:
    """Return the bytes in a size such as 500MB or 2GiB. Raises `UsageError`."""
    size = _SIZE.fullmatch(text.strip())
    if size is None:
        raise UsageError(f"--memory takes a size, such as 500MB or 2GiB, not {text!r}")
    number, prefix, binary_mark = size.groups("")
    unit: int = (1024 if binary_mark else 1000) ** " kmgt".index(prefix.lower())
    return float(number) * unit


def parse_overlay(env: list[str] | None, unset_env: list[str] | None) -> dict[str, str | None]:
    """Return the changes to the environment in `--env` and `--unset-env`. Raises `UsageError`."""
    unset = split_names(",".join(unset_env or ()))
    return {**dict(map(_parse_assignment, env or ())), **dict.fromkeys(unset)}


def _parse_assignment(text: str) -> tuple[str, str]:
    """Return the name and value of one `--env`."""
    name, equals, value = text.partition("=")
    if equals:
        return name, value
    if name not in os.environ:
        shown = f" {name}" if looks_like_variable_name(name) else ""
        raise UsageError(f"--env{shown} has no =VALUE, and no such variable is set")
    return name, os.environ[name]
