"""Making a session file ready for a child. All of this may block."""

import json
import os
import secrets
import shlex
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from .._values.context import Context, Independent, Persistent
from .session_reader import Entry, open_session_file, refusal

_VERSION: Final = 3
# OpenAI takes 64 characters of a session's id as the key of its prompt cache.
_NAME_CHARS_IN_ID: Final = 40


def write_fork(parent: Path, fork: Path, cwd: Path) -> None:
    """Write a new header and the active branch of `parent`, which Pi may be appending to."""
    with open_session_file(parent) as source:
        branch = source.active_branch()
        # Pi keeps a provider's connections by this id, and closes them as a session ends.
        own = {"id": str(uuid.uuid4()), "timestamp": _now(), "cwd": str(cwd)}
        with open(fork, "xb", opener=_private) as copy:
            copy.write(_encode({**source.header, **own, "parentSession": str(parent)}))
            for line in branch:
                copy.write(source.text_of(line).rstrip() + b"\n")


def folder_of(session: Path) -> Path | None:
    """Where the session's tools run: Pi takes that from the header, not from its process."""
    with open_session_file(session) as source:
        return _folder(source.header)


def has_history(context: Context) -> bool:
    return not isinstance(context, Independent) and not _is_blank(context.session_file)


def make_ready(session: Persistent, cwd: Path) -> bool:
    """Begin the session, or check that it can go on. Return whether it has a history.

    The caller holds its lock.
    """
    file = session.session_file
    if not session.by_path and _is_blank(file):
        # Sessions in two folders may have one name, and must not have one id inside Pi.
        unique = f"{session.session_id[:_NAME_CHARS_IN_ID]}-{secrets.token_hex(8)}"
        header = {"type": "session", "version": _VERSION, "id": unique}
        with open(file, "wb", opener=_private) as new:
            new.write(_encode({**header, "timestamp": _now(), "cwd": str(cwd)}))
        return False
    with open_session_file(file) as source:
        folder = _folder(source.header)
        if folder is not None and os.path.realpath(folder) != os.path.realpath(cwd):
            raise refusal(
                f"session {session.session_id!r} belongs to the folder {folder}, not to {cwd}. "
                f"Run the task there, use another id, or fork {shlex.quote(str(file))}"
            )
        source.active_branch()
    with open(file, "r+b") as old:
        old.seek(-1, os.SEEK_END)
        if old.read() != b"\n":  # Older versions would glue their next entry onto a torn one.
            old.write(b"\n")
    return True


def _is_blank(file: Path) -> bool:
    """Whether nothing was ever said in it, so that a start that failed ties it to no folder."""
    if not file.exists() or not file.stat().st_size:
        return True
    with open_session_file(file) as source:
        return source.has_only_header


def _folder(header: Entry) -> Path | None:
    cwd = header.get("cwd")
    return Path(cwd) if isinstance(cwd, str) and cwd else None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _encode(entry: Entry) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
