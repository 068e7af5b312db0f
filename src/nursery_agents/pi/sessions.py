"""Makes the session file that a child's Pi is started with: a fork, or a persistent session.

The functions here may block, so call them in a thread.
"""

import json
import os
import secrets
import shlex
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, NamedTuple

from .._values.context import Context, Continued, Forked, Independent, Persistent
from .session_model import RememberedModel, model_note, remembered_model
from .session_reader import Entry, open_session_file, refusal
from .settings import Settings

_VERSION: Final = 3
_SESSION_FLAGS: Final = frozenset({"--no-session", "--session", "--session-id", "--fork"})
# OpenAI takes 64 characters of a session's id as the key of its prompt cache.
_NAME_CHARS_IN_ID: Final = 40


class Session(NamedTuple):
    """The session that a child's Pi is started with.

    Attributes:
        file: The session file. An independent child has None.
        has_history: The session goes on from an earlier conversation.
        model: The model that the earlier conversation used, if that is known.
    """

    file: Path | None
    has_history: bool
    model: RememberedModel | None = None


def open_session(context: Context, settings: Settings, fork: Path) -> Session:
    """Make the session for `context`. A fork is written to `fork`. Raises `CannotStartError`."""
    if isinstance(context, Independent):
        return Session(None, has_history=False)
    assert not isinstance(context, Continued)
    conflicts = _SESSION_FLAGS.intersection(settings.args)
    if conflicts:
        raise refusal(f"the runner's {min(conflicts)} would override the task's context")
    if isinstance(context, Forked):
        fork.unlink(missing_ok=True)  # An earlier try, which met a lock, may have written the file.
        return write_fork(context.session_file, fork, settings.cwd)
    return make_ready(context, settings.cwd)


def write_fork(parent: Path, fork: Path, cwd: Path) -> Session:
    """Write a new header and the active branch of `parent`, which Pi may be appending to."""
    with open_session_file(parent) as source:
        branch = source.active_branch(model_note)
        # A fork needs an id of its own, because Pi keeps a provider's connections by the session's
        # id, and closes them when a session ends.
        own_fields = {"id": str(uuid.uuid4()), "timestamp": _now(), "cwd": str(cwd)}
        with open(fork, "xb", opener=_open_private) as copy:
            copy.write(_encode({**source.header, **own_fields, "parentSession": str(parent)}))
            for line, _ in branch:
                copy.write(source.text_of(line).rstrip() + b"\n")
    return Session(fork, has_history=True, model=remembered_model([note for _, note in branch]))


def folder_of(session: Path) -> Path | None:
    """Return the folder in the session's header. Pi runs tools there, wherever Pi was started."""
    with open_session_file(session) as source:
        return _folder(source.header)


def has_history(context: Context) -> bool:
    """Return whether the context goes on from an earlier conversation."""
    return isinstance(context, Forked | Persistent) and not _is_blank(context.session_file)


def model_of(context: Context) -> str | None:
    """Return the `provider/id` that a context with a history goes on with, if that is known."""
    assert isinstance(context, Forked | Persistent)
    with open_session_file(context.session_file) as source:
        model = remembered_model([note for _, note in source.active_branch(model_note)])
    return None if model is None else model.used


def make_ready(session: Persistent, cwd: Path) -> Session:
    """Begin a persistent session, or check that it can go on. Raises `CannotStartError`.

    The caller must hold the session's lock.
    """
    file = session.session_file
    if not session.by_path and _is_blank(file):
        # Sessions in two folders may have the same name, but Pi must see different ids.
        unique = f"{session.session_id[:_NAME_CHARS_IN_ID]}-{secrets.token_hex(8)}"
        header = {"type": "session", "version": _VERSION, "id": unique}
        with open(file, "wb", opener=_open_private) as new:
            new.write(_encode({**header, "timestamp": _now(), "cwd": str(cwd)}))
        return Session(file, has_history=False)
    with open_session_file(file) as source:
        folder = _folder(source.header)
        if folder is not None and os.path.realpath(folder) != os.path.realpath(cwd):
            raise refusal(
                f"session {session.session_id!r} belongs to the folder {folder}, not to {cwd}. "
                f"Run the task there, use another id, or fork {shlex.quote(str(file))}"
            )
        branch = source.active_branch(model_note)
    with open(file, "r+b") as old:
        old.seek(-1, os.SEEK_END)
        # Older versions of Pi would append their next entry to a last line that is torn.
        if old.read() != b"\n":
            old.write(b"\n")
    return Session(file, has_history=True, model=remembered_model([note for _, note in branch]))


def _is_blank(file: Path) -> bool:
    """Return whether the session has no entries.

    Such a session is begun afresh, so that a failed start does not tie its name to a folder.
    """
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


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
