"""Adjacent deltas as one event, for a reader that has fallen behind."""

import json
import re
from collections.abc import Callable
from typing import Final

import attrs

from .._values.events import TextDelta, ThinkingDelta
from .._values.reports import Report
from .framing import Oversized

# With this many lines in one read, nobody is watching the pieces arrive.
BEHIND_LINES: Final = 100

_LAST_FIELDS: Final = re.compile(
    rb',"assistantMessageEvent":\{"type":"\w+","contentIndex":\d+,"delta":"'
)
_decode_start: Final = json.JSONDecoder().raw_decode


class Merger:
    """Passes reports on in order, but holds deltas back until something else comes, or `flush`.

    Most of a delta's line repeats the one before. Where two lines differ only within the string
    at their end, they are the same record but for that string, and nothing else is decoded again.
    """

    def __init__(self, report: Callable[[Report], None]) -> None:
        self._report = report
        self._first: TextDelta | ThinkingDelta | None = None
        self._texts: list[str] = []
        self._head: bytes | None = None

    def take_repeat(self, line: bytes | Oversized) -> bool:
        """Take a line that is the last one with another text. If it is not, read it and `add`."""
        head = self._head
        if head is None or not isinstance(line, bytes) or not line.startswith(head):
            return False
        if (text := _closing_string(line, len(head) - 1)) is None:
            return False
        self._texts.append(text)
        return True

    def add(self, line: bytes | Oversized, reports: list[Report]) -> None:
        match reports:
            case [TextDelta() | ThinkingDelta() as delta] if isinstance(line, bytes):
                if type(delta) is not type(self._first):
                    self.flush()
                    self._first = delta
                self._texts.append(delta.text)
                fields = _LAST_FIELDS.search(line)
                is_last = fields and _closing_string(line, fields.end() - 1) is not None
                self._head = line[: fields.end()] if fields and is_last else None
            case _:
                self.flush()
                for report in reports:
                    self._report(report)

    def flush(self) -> None:
        if (first := self._first) is not None:
            text = "".join(self._texts)
            self._first, self._texts, self._head = None, [], None
            self._report(attrs.evolve(first, text=text))


def _closing_string(line: bytes, start: int) -> str | None:
    """The JSON string at `start`, if all that follows it is the end of the event and the record."""
    rest = line[start:].decode(errors="replace")
    try:
        text, end = _decode_start(rest)
    except ValueError:
        return None
    return text if rest[end:] == "}}" else None
