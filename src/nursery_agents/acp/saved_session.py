"""The file in which an agent's conversation is saved. All of this may block.

The file has a header line, and then the agent's own entries, one on each line. It grows only at its
end, so a later header line takes the place of the first. An agent with no profile keeps its own
entries, and its file has only headers.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

import attrs

from .._util.field_types import check_types
from .._util.json_fields import Record
from .._values.harness import PI, SESSION_HEADER_TYPE, explain_other_harness
from .._values.lifecycle import StopReason
from .._values.sizes import MAX_SESSION_BYTES
from .._values.start_errors import CannotStartError

MAX_ENTRY_BYTES: Final = 32 * 1024 * 1024
_VERSION: Final = 1
_HEADER_START: Final = json.dumps({"type": SESSION_HEADER_TYPE})[:-1].encode()
_PLAIN_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")


@attrs.frozen(kw_only=True, field_transformer=check_types)
class Header:
    """What is known of a conversation besides the agent's entries.

    Attributes:
        id: The agent's id of the session.
        model, thinking: The latest choices that a task has made.
        had_own_model: The latest task had a `Model`, whose server and key are not kept.
        instructions: A digest of the latest task's system prompts.
        cost: The dollars that the agent has reported for the whole session.
    """

    harness: str
    id: str
    cwd: str
    model: str | None = None
    thinking: str | None = None
    had_own_model: bool = False
    instructions: str = ""
    cost: float = 0.0

    def as_line(self) -> bytes:
        return as_line({"type": SESSION_HEADER_TYPE, "version": _VERSION, **attrs.asdict(self)})


def as_line(entry: Record) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def read_entry(line: bytes) -> Record | None:
    """Decode a line, or return None if the line is no JSON object."""
    try:
        entry = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None


def refusal(reason: str) -> CannotStartError:
    return CannotStartError(reason, StopReason.SESSION_ERROR)


def require_plain_id(session_id: str) -> str:
    """Return an id that may be a part of a path. Raises `CannotStartError`."""
    if not _PLAIN_NAME.fullmatch(session_id):
        raise refusal(f"the session's id, {session_id!r:.80}, is not a plain name")
    return session_id


def harness_of(file: Path) -> str:
    """Return the harness whose session a file is. Raises `CannotStartError`."""
    with _open(file) as stream:
        header = read_entry(stream.readline(MAX_ENTRY_BYTES)) or {}
    if header.get("type") == "session":
        return PI
    harness = header.get("harness")
    if header.get("type") != SESSION_HEADER_TYPE or not isinstance(harness, str):
        raise refusal(f"{file} is not a saved session: it does not begin with a session's header")
    return harness


def read_header(file: Path, harness: str) -> Header:
    """Return the latest header of one of this harness's sessions. Raises `CannotStartError`."""
    found = harness_of(file)
    if found != harness:
        raise refusal(explain_other_harness(str(file), found, harness))
    headers = (each for each in _read_lines(file) if each[1].startswith(_HEADER_START))
    number, line = max(headers, default=(1, b""))
    fields = read_entry(line) or {}
    if fields.get("version", _VERSION) != _VERSION:
        raise refusal(f"{file} has a format that needs a newer nursery-agents")
    try:
        return Header(
            **{name: fields[name] for name in attrs.fields_dict(Header) if name in fields}
        )
    except TypeError:
        raise _damaged(file, number) from None


def read_entries(file: Path) -> Iterator[tuple[bytes, Record]]:
    """Yield the line and the value of each of the agent's entries. Raises `CannotStartError`."""
    for number, line in _read_lines(file):
        entry = read_entry(line)
        if entry is None:  # The agent would skip the line, and perhaps all that came before.
            raise _damaged(file, number)
        if entry.get("type") != SESSION_HEADER_TYPE:
            yield line, entry


def drop_torn_line(file: Path) -> None:
    """Cut off a last line that a kill has left unfinished. Raises `CannotStartError`."""
    whole = sum(len(line) for _, line in _read_lines(file))
    if whole < file.stat().st_size:
        os.truncate(file, whole)


def _read_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each whole line with its number. What is appended meanwhile is not read."""
    with _open(file) as stream:
        left = os.fstat(stream.fileno()).st_size
        if left > MAX_SESSION_BYTES:
            raise refusal(
                f"the session {file} has {left:,} bytes, and the limit is {MAX_SESSION_BYTES:,}. "
                "Begin a new session, with a summary of this one"
            )
        number = 0
        while left:
            line = stream.readline(left)
            number += 1
            left -= len(line)
            if len(line) > MAX_ENTRY_BYTES:
                raise refusal(f"line {number} of {file} has over {MAX_ENTRY_BYTES:,} bytes")
            if not line.endswith(b"\n"):
                return
            yield number, line


def _damaged(file: Path, number: int) -> CannotStartError:
    return refusal(f"line {number} of {file} is damaged. Mend it, or delete it and all after it")


@contextmanager
def _open(file: Path) -> Iterator[BinaryIO]:
    try:
        if not file.is_file():  # Opening a pipe could block forever.
            raise refusal(f"no such session file: {file}")
        with open(file, "rb") as stream:
            yield stream
    except OSError as error:
        raise refusal(f"could not use the session {file}: {error}") from None
