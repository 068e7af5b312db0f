"""Pi's session files: a header, then a tree of entries, one a line. All of this may block."""

import json
import os
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Final

from .._context import Persistent
from .._lifecycle import StopReason
from .locate import CannotStartError

_VERSION: Final = 3
_MAX_LINE_BYTES: Final = 512 * 1024 * 1024  # Node has no longer string.

Entry = dict[str, Any]


def write_fork(parent: Path, fork: Path, cwd: Path) -> str | None:
    """Write the header and active branch of `parent`, which Pi may be appending to.

    Return a warning if some of it may be missing.
    """
    damaged: deque[int] = deque(maxlen=1)
    with _reading(parent) as source:
        lines = _entries(source, damaged.append)
        header = _header(parent, lines)
        branch = _active_branch(lines, is_tree=header.get("version", 1) != 1)
        with open(fork, "xb", opener=_private) as copy:
            copy.write(_encode({**header, "cwd": str(cwd)}))
            for start, length in branch:
                source.seek(start)
                copy.write(source.read(length).rstrip() + b"\n")
    if damaged:
        return f"line {damaged[0]} of {parent} is damaged, so the fork may lack some history"
    return None


def folder_of(session: Path) -> Path | None:
    """Where the session's tools run: Pi takes that from the header, not from its process."""
    with _reading(session) as source:
        return _folder(_header(session, _entries(source)))


def make_ready(session: Persistent, cwd: Path) -> bool:
    """Begin the session, or check that it can go on. Return whether it has a history.

    The caller holds its lock.
    """
    file = session.session_file
    if not session.by_path and _is_blank(file):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        header = {"type": "session", "version": _VERSION, "id": session.session_id}
        with open(file, "wb", opener=_private) as new:
            new.write(_encode({**header, "timestamp": now, "cwd": str(cwd)}))
        return False
    folder = folder_of(file)
    if folder is not None and os.path.realpath(folder) != os.path.realpath(cwd):
        raise _refusal(
            f"session {session.session_id!r} belongs to the folder {folder}, not to {cwd}. "
            f"Run the task there, use another id, or fork {shlex.quote(str(file))}"
        )
    with open(file, "r+b") as old:
        old.seek(-1, os.SEEK_END)
        if old.read() != b"\n":  # Older versions would glue their next entry onto a torn one.
            old.write(b"\n")
    return True


def _is_blank(file: Path) -> bool:
    """Whether nothing was ever said in it, so that a start that failed ties it to no folder."""
    if not file.exists() or not file.stat().st_size:
        return True
    with _reading(file) as source:
        _header(file, _entries(source))
        return not source.read(1)


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    if not path.is_file():  # Opening a pipe could block for good.
        raise _refusal(f"no such session file: {path}")
    try:
        with open(path, "rb") as source:
            yield source
    except OSError as error:
        raise _refusal(f"could not use the session {path}: {error}") from None


def _entries(
    source: BinaryIO, on_damage: Callable[[int], None] = lambda line_number: None
) -> Iterator[tuple[Entry, int, int]]:
    """Each with its offset and length. Like Pi, this skips a line that it cannot read."""
    start = 0
    for number, line in enumerate(iter(partial(source.readline, _MAX_LINE_BYTES), b""), 1):
        try:
            entry = json.loads(line.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            entry = None
        if isinstance(entry, dict):
            yield entry, start, len(line)
        elif line.endswith(b"\n") and not line.isspace():
            on_damage(number)
        if not line.endswith(b"\n"):  # It is being written, and what follows is its rest.
            return
        start += len(line)


def _header(path: Path, lines: Iterator[tuple[Entry, int, int]]) -> Entry:
    first = next(lines, None)
    if first is None or first[0].get("type") != "session":
        raise _refusal(f"{path} is not a Pi session: it does not begin with a session's header")
    return first[0]


def _folder(header: Entry) -> Path | None:
    cwd = header.get("cwd")
    return Path(cwd) if isinstance(cwd, str) and cwd else None


def _active_branch(
    lines: Iterator[tuple[Entry, int, int]], *, is_tree: bool
) -> list[tuple[int, int]]:
    """The offset and length of each entry from the root to the last one, which is Pi's leaf."""
    if not is_tree:
        return [(start, length) for _, start, length in lines]
    index: dict[str, tuple[object, int, int]] = {}
    leaf: object = None
    for entry, start, length in lines:
        if entry.get("type") != "session" and isinstance(name := entry.get("id"), str):
            leaf, index[name] = name, (entry.get("parentId"), start, length)
    branch = []
    while isinstance(leaf, str) and leaf in index:
        leaf, start, length = index.pop(leaf)  # Taken out, so that a cycle ends.
        branch.append((start, length))
    return branch[::-1]


def _encode(entry: Entry) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _refusal(reason: str) -> CannotStartError:
    return CannotStartError(reason, StopReason.SESSION_ERROR)
