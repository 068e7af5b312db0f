"""Reads a Pi session file, which has a header and then a tree of entries, one on each line.

The functions here may block, so call them in a thread.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Final, NamedTuple, NoReturn, TypeVar

from .._values.harness import PI, SESSION_HEADER_TYPE, explain_other_harness
from .._values.lifecycle import StopReason
from .._values.sizes import MAX_SESSION_BYTES
from .._values.start_errors import CannotStartError

MAX_LINES: Final = 500_000
# `json` holds the GIL until it has decoded a whole line, so the long strings of a line that is
# longer than this limit are emptied first.
MAX_OUTLINE_BYTES: Final = 4 * 1024 * 1024
_LONG_STRING_BYTES: Final = 256
_CHUNK_BYTES: Final = 256 * 1024
_STRING_CONTENT: Final = re.compile(rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
# This stands for the parent of an entry whose parent is unknown. No entry has an empty id.
_UNKNOWN_PARENT: Final = ""

Entry = dict[str, Any]
_SummaryT = TypeVar("_SummaryT")


class Line(NamedTuple):
    """The position of one line in a session file. `start` and `length` count bytes."""

    number: int
    start: int
    length: int


def refusal(reason: str) -> CannotStartError:
    """Build the error for a session that cannot be used."""
    return CannotStartError(reason, StopReason.SESSION_ERROR)


def require_size(path: Path, size: int) -> None:
    """Raise `CannotStartError` if a session of `size` bytes is too large."""
    if size > MAX_SESSION_BYTES:
        raise _too_large(path, f"{size:,} bytes", MAX_SESSION_BYTES)


@contextmanager
def open_session_file(path: Path) -> Iterator["SessionFile"]:
    """Open a session for reading.

    Raises `CannotStartError`, also in place of an `OSError` that the block raises.
    """
    if not path.is_file():  # Opening a pipe could block forever.
        raise refusal(f"no such session file: {path}")
    try:
        with open(path, "rb") as stream:
            yield SessionFile(path, stream)
    except OSError as error:
        raise refusal(f"could not use the session {path}: {error}") from None


class SessionFile:
    """An open session file. Whatever is appended after the file was opened is not read."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._path = path
        self._stream = stream
        self._size = os.fstat(stream.fileno()).st_size
        require_size(path, self._size)
        self._damaged: list[int] = []
        self._values = self._read_values()
        line, header = next(self._values, (Line(0, 0, 0), None))
        if isinstance(header, dict) and header.get("type") == SESSION_HEADER_TYPE:
            raise refusal(explain_other_harness(str(path), header.get("harness"), PI))
        if not isinstance(header, dict) or header.get("type") != "session":
            raise refusal(f"{path} is not a Pi session: it does not begin with a session's header")
        self.header: Entry = header
        self.has_only_header = line.start + line.length == self._size

    def active_branch(
        self, summarize: Callable[[Entry], _SummaryT]
    ) -> list[tuple[Line, _SummaryT]]:
        """Return the lines from the root to the last entry, which Pi goes on from.

        Each line comes with what `summarize` made of its entry, so that no entry is decoded twice
        or kept in memory. In a line of over `MAX_OUTLINE_BYTES`, the long strings are empty.

        This reads the rest of the file, so call it only once. A chain of entries that is cut
        raises `CannotStartError`, because Pi would go on with only the entries after the cut.
        """
        if self.header.get("version", 1) == 1:
            return self._linear_branch(summarize)
        by_id: dict[str, tuple[Line, _SummaryT, str | None]] = {}
        leaf: tuple[Line, _SummaryT, str | None] | None = None
        for line, value in self._values:
            entry = _as_entry(value)
            if entry.get("type") == "session":
                continue
            name = entry.get("id")
            # Only the first entry can lack a `parentId` and still be a root.
            parent = entry.get("parentId", None if leaf is None else _UNKNOWN_PARENT)
            if isinstance(name, str) and name and isinstance(parent, str | None):
                by_id[name] = leaf = (line, summarize(entry), parent)
            else:
                leaf = (line, summarize(entry), _UNKNOWN_PARENT)
        if leaf is None:
            return []
        line, summary, parent = leaf
        branch = [(line, summary)]
        while parent is not None:
            if parent not in by_id:
                raise self._cut_before(line)
            # Removing the entry makes a cycle count as a cut. Pi would follow a cycle forever.
            line, summary, parent = by_id.pop(parent)
            branch.append((line, summary))
        return branch[::-1]

    def text_of(self, line: Line) -> bytes:
        self._stream.seek(line.start)
        return self._stream.read(line.length)

    def _linear_branch(
        self, summarize: Callable[[Entry], _SummaryT]
    ) -> list[tuple[Line, _SummaryT]]:
        """Read version 1 of the format, in which each entry follows from the line before it."""
        branch = []
        for line, value in self._values:
            if self._damaged:
                raise self._cut_before(line)
            branch.append((line, summarize(_as_entry(value))))
        return branch

    def _cut_before(self, line: Line) -> CannotStartError:
        earlier = [number for number in self._damaged if number < line.number]
        cause = f"line {earlier[-1]} is damaged, and " if earlier else ""
        return refusal(
            f"the history in {self._path} is cut: {cause}line {line.number} follows from no "
            f"entry. Mend the file, or delete line {line.number} and all after it"
        )

    def _read_values(self) -> Iterator[tuple[Line, object]]:
        """Yield each line with its decoded value. Like Pi, skip a line that is not JSON."""
        number = start = 0
        while text := self._stream.readline(self._size - start):
            number += 1
            if number > MAX_LINES:
                raise _too_large(self._path, "too many lines", MAX_LINES)
            line = Line(number, start, len(text))
            start += len(text)
            try:
                value = self._decode(line, text)
            except ValueError:
                if not text.isspace():
                    self._damaged.append(number)
            else:
                yield line, value

    def _decode(self, line: Line, text: bytes) -> object:
        if len(text) > MAX_OUTLINE_BYTES:
            text = _outline(text)
        if len(text) > MAX_OUTLINE_BYTES:
            what = f"too many bytes outside of long strings in line {line.number}"
            raise _too_large(self._path, what, MAX_OUTLINE_BYTES)
        try:
            return _DECODER.decode(text.decode("utf-8" if line.start else "utf-8-sig", "replace"))
        except RecursionError:
            raise refusal(f"line {line.number} of {self._path} is nested too deeply") from None


def _as_entry(value: object) -> Entry:
    return value if isinstance(value, dict) else {}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"Node does not read {name} as JSON")


_DECODER: Final = json.JSONDecoder(parse_constant=_refuse_constant)


def _outline(text: bytes) -> bytes:
    """Return the line with its long strings emptied, and cut off soon after `MAX_OUTLINE_BYTES`.

    Raises `ValueError` if a string is not valid JSON.
    """
    outline = bytearray()
    position = 0
    while position < len(text) and len(outline) <= MAX_OUTLINE_BYTES:
        opening = text.find(b'"', position, position + _CHUNK_BYTES)
        if opening < 0:
            outline += text[position : position + _CHUNK_BYTES]
            position += _CHUNK_BYTES
            continue
        closing = _end_of_string(text, opening + 1)
        outline += text[position : opening + 1]
        if closing - opening > _LONG_STRING_BYTES:
            outline += b'"'
        else:
            outline += text[opening + 1 : closing + 1]
        position = closing + 1
    return bytes(outline)


def _end_of_string(text: bytes, position: int) -> int:
    """Find a string's closing quote, a chunk at a time so that other threads get the GIL."""
    while not text.startswith(b'"', position):
        content = _STRING_CONTENT.match(text, position, position + _CHUNK_BYTES)
        if content is None or content.end() == position:
            raise ValueError("the string is damaged")
        position = content.end()
    return position


def _too_large(path: Path, what: str, limit: int) -> CannotStartError:
    return refusal(
        f"the session {path} has {what}, and the limit is {limit:,}. "
        "Begin a new session, with a summary of this one"
    )
