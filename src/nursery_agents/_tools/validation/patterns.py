"""Matching a schema's regular expressions, with a limit on the time that matching takes.

The `regex` package takes a timeout and releases the GIL while it matches. `re` does neither.
"""

import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Final

from .problems import GaveUpError, shorten

if TYPE_CHECKING:
    import regex

MAX_PATTERN_SIZE: Final = 100_000  # The limit on the sum of `expanded_size` over a schema.
MAX_SECONDS: Final = 1.0
MAX_TEXT_CHARS: Final = 1_000_000  # `regex` looks at the clock less often in a longer text.
_QUICK_SECONDS: Final = 0.005
_QUICK_TEXT_CHARS: Final = 10_000

# A token is an escape, a set, a count of repeats, or any other character.
_TOKEN: Final = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^\\\]])*+\]?|\{(?P<least>\d+)(?:,\d*)?\}|.", re.DOTALL
)
# Comments and the verbose flag are refused. JavaScript has neither, and either could separate a
# repeat from its group, which would mislead `expanded_size`.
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
    """The pattern matcher of one validation, whose matches share one allowance of CPU time.

    A quick matcher runs on the event loop, and so has a much smaller allowance.
    """

    def __init__(self, *, is_quick: bool) -> None:
        self._is_quick = is_quick
        self._seconds_left = _QUICK_SECONDS if is_quick else MAX_SECONDS

    def search(self, pattern: str, text: str) -> bool:
        """Return whether the pattern matches anywhere in the text.

        Raises:
            NotQuickError: If the matcher is quick and the match is not.
            GaveUpError: If the text is too long, or the full allowance of time is used up.
        """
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
    """Compile a JavaScript pattern, or raise `ValueError`. Check its `expanded_size` first."""
    import regex  # The package is slow to import, and most schemas have no pattern.

    try:
        return regex.compile(_TOKEN.sub(_translate, pattern), regex.VERSION0, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        # The error's full text has a position in the translated pattern, which would mislead.
        reason = getattr(error, "msg", error)
        raise ValueError(f"{shorten(pattern)} is not a regular expression: {reason}") from None


def expanded_size(pattern: str) -> int:
    """Return the pattern's length with each required repeat written out, as `regex` compiles it."""
    groups = [0]  # The size so far of the whole pattern, and of each group that is open.
    last = 0  # The size of the last item, to which a repeat would apply.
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
    """Rewrite one token of a JavaScript pattern so that it means the same to `regex`."""
    if token[0] == "(" and _COMMENTS.match(token.string, token.start()):
        raise ValueError("it may have no comments and no flag x")
    if token[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _RANGES.get(escape[0], escape[0]), token[0])
    return _OUTSIDE_SETS.get(token[0], token[0])
