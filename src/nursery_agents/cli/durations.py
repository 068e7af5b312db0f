"""Reading a length of time, such as 8h or 90s, from a flag."""

import re
from contextlib import suppress
from datetime import timedelta

import cyclopts

from .exits import UsageError


def parse_duration(text: str) -> float | None:
    """Return the seconds in a number with a unit, or None if `text` is no such thing."""
    # A unit may be a capital and may follow a space. So 30M is minutes, and not cyclopts's months.
    spelling = re.sub(" (?=[a-z])", "", text.lower())
    with suppress(cyclopts.CoercionError, OverflowError):
        duration: timedelta = cyclopts.convert(timedelta, [spelling])
        if duration >= timedelta(0):
            return duration.total_seconds()
    return None


def parse_provider_wait(text: str) -> float:
    """Return the seconds in `--provider-wait`, where a bare number is seconds.

    Raises `UsageError`.
    """
    seconds = parse_duration(f"{text}s" if re.fullmatch(r"[\d.]+", text) else text)
    if seconds is None:
        raise UsageError(f"--provider-wait takes a time such as 8h, 90m, 30s or 0, not {text!r}")
    return seconds
