"""Merges adjacent text deltas into one event, when the supervisor has fallen behind a Pi process.

A shared host joins its deltas itself. A Pi process writes a line for each delta, and the supervisor
may have hundreds of such processes to read.
"""

import json
import re
from collections.abc import Callable
from typing import Final

import attrs

from .._util.framing import Oversized
from .._values.events import TextDelta, ThinkingDelta
from .._values.reports import Report

# A read with this many lines means that the reader is behind, so separate pieces help nobody.
BEHIND_LINES: Final = 100

_LAST_FIELDS: Final = re.compile(
    rb',"assistantMessageEvent":\{"type":"\w+","contentIndex":\d+,"delta":"'
)
_decode_start: Final = json.JSONDecoder().raw_decode


class Merger:
    """Passes reports on in order, and merges each run of deltas of one kind.

    Deltas are held back until another report comes, or until `flush` is called. Most of a delta's
    line repeats the line before. If two lines differ only in the string at their end, only that
    string is decoded.
    """

    def __init__(self, report: Callable[[Report], None]) -> None:
        self._report = report
        self._first: TextDelta | ThinkingDelta | None = None
        self._texts: list[str] = []
        self._prefix: bytes | None = None  # The last line, up to the opening quote of its text.

    def take_repeat(self, line: bytes | Oversized) -> bool:
        """Take a line that differs from the last line only in its text, and return True.

        For any other line, return False. The caller must then decode the line and call `add`.
        """
        prefix = self._prefix
        if prefix is None or not isinstance(line, bytes) or not line.startswith(prefix):
            return False
        text = _closing_string(line, len(prefix) - 1)
        if text is None:
            return False
        self._texts.append(text)
        return True

    def add(self, line: bytes | Oversized, reports: list[Report]) -> None:
        """Take the reports that `line` was decoded into."""
        match reports:
            case [TextDelta() | ThinkingDelta() as delta] if isinstance(line, bytes):
                if type(delta) is not type(self._first):
                    self.flush()
                    self._first = delta
                self._texts.append(delta.text)
                self._prefix = _prefix_before_text(line)
            case _:
                self.flush()
                for report in reports:
                    self._report(report)

    def flush(self) -> None:
        """Report the deltas that are held back, as one event."""
        if self._first is None:
            return
        merged = attrs.evolve(self._first, text="".join(self._texts))
        self._first = None
        self._texts = []
        self._prefix = None
        self._report(merged)


def _prefix_before_text(line: bytes) -> bytes | None:
    """Return a delta's line up to its text, if the text is the last thing in the record."""
    fields = _LAST_FIELDS.search(line)
    if fields is None or _closing_string(line, fields.end() - 1) is None:
        return None
    return line[: fields.end()]


def _closing_string(line: bytes, start: int) -> str | None:
    """Decode the JSON string at `start`, if only the record's two closing braces follow it."""
    rest = line[start:].decode(errors="replace")
    try:
        text, end = _decode_start(rest)
    except ValueError:
        return None
    return text if rest[end:] == "}}" else None
