"""A schema's regular expressions, with a limit on their time.

The `regex` package takes a timeout and releases the GIL while it matches. `re` does neither.
"""

import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Final

from .problems import GaveUpError, shorten

if TYPE_CHECKING:
    import regex

MAX_PATTERN_SIZE: Final = 100_000  # For all the patterns of a schema, by `expanded_size`.
MAX_SECONDS: Final = 1.0
MAX_TEXT_CHARS: Final = 1_000_000  # `regex` looks at the clock less often in a longer text.
_QUICK_SECONDS: Final = 0.005
_QUICK_TEXT_CHARS: Final = 10_000

# An escape, a set, a count of repeats, or any other character.
_TOKEN: Final = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^\\\]])*+\]?|\{(?P<least>\d+)(?:,\d*)?\}|.", re.DOTALL
)
# JavaScript has neither comments nor the verbose flag, which could part a repeat from its group.
_COMMENTS: Final = re.compile(r"\(\?(#|[A-Za-z01-]{0,20}x[A-Za-z01-]{0,20}[:)])")
_ESCAPE: Final = re.compile(r"\\.", re.DOTALL)
# A schema's patterns are JavaScript's, where these classes are ASCII and `$` is the very end.
_RANGES: Final = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "A-Z_a-z0-9",
    r"\W": r"\x00-/:-@\[-\^`\{-\U0010ffff",
}
_OUTSIDE_SETS: Final = {
    "$": r"\Z",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    **{escape: f"[{ranges}]" for escape, ranges in _RANGES.items()},
}


class NotQuickError(Exception):
    """The match needs more time than the event loop can spare."""


class Matcher:
    """Matches the patterns for one validation, which share one allowance of CPU time."""

    def __init__(self, *, is_quick: bool) -> None:
        self._is_quick = is_quick
        self._seconds_left = _QUICK_SECONDS if is_quick else MAX_SECONDS

    def search(self, pattern: str, text: str) -> bool:
        """Raises `GaveUpError`, or `NotQuickError` if the matcher is a quick one."""
        if len(text) > MAX_TEXT_CHARS:
            raise GaveUpError(
                f"{shorten(text)} has over {MAX_TEXT_CHARS:,} characters, too many for a pattern"
            )
        if self._is_quick and len(text) > _QUICK_TEXT_CHARS:
            raise NotQuickError
        compiled = compile_pattern(pattern)
        began = time.thread_time()
        try:
            if self._seconds_left <= 0:
                raise TimeoutError
            found = compiled.search(text, timeout=self._seconds_left, concurrent=not self._is_quick)
        except (TimeoutError, MemoryError):
            if self._is_quick:
                raise NotQuickError from None
            raise GaveUpError(
                f"{shorten(text)} was not found to match {shorten(pattern)} in {MAX_SECONDS:g} s"
            ) from None
        self._seconds_left -= time.thread_time() - began
        return found is not None


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """Raises `ValueError`. Check the pattern's `expanded_size` first."""
    import regex  # Here, as most schemas have no pattern.

    try:
        return regex.compile(_TOKEN.sub(_translate, pattern), regex.VERSION0, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        reason = getattr(error, "msg", error)  # Its position is one in the translated pattern.
        raise ValueError(f"{shorten(pattern)} is not a regular expression: {reason}") from None


def expanded_size(pattern: str) -> int:
    """The pattern's length once each required repeat is written out, as `regex` compiles it."""
    groups = [0]
    last = 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(1)
            last = 0
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        else:
            copies = 1 if token[0] == "+" else int((token["least"] or "0")[:9])
            last = last * copies if copies else len(token[0])
            groups[-1] += last
        if groups[-1] > MAX_PATTERN_SIZE:
            break
    return sum(groups)


def _translate(token: re.Match[str]) -> str:
    if token[0] == "(" and _COMMENTS.match(token.string, token.start()):
        raise ValueError("it may have no comments and no flag x")
    if token[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _RANGES.get(escape[0], escape[0]), token[0])
    return _OUTSIDE_SETS.get(token[0], token[0])
