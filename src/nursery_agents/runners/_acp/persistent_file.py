"""The file of a persistent session, while one child has its lock. All of this may block."""

import os
import shlex
from pathlib import Path

from ..._values.context import Persistent
from ..._workspace.no_links import append_to_file, write_file
from ...acp.saved_session import Header, drop_torn_line, read_header, refusal
from .._session_lock import lock_session
from .agents_file import UnsavedLines


class PersistentFile:
    """A locked session. The constructor and the methods raise `CannotStartError` or `OSError`."""

    def __init__(self, session: Persistent, child_id: str) -> None:
        if session.by_path and not session.session_file.is_file():
            raise refusal(f"no such session file: {session.session_file}")
        self._session = session
        self._file = Path(os.path.realpath(session.session_file))
        self.lock = lock_session(session, child_id)

    def make_ready(self, harness: str, cwd: Path) -> Header | None:
        """Return the header of the conversation so far, or None if the session is new."""
        file = self._file
        if not file.exists():  # A sandbox can guard only a file that exists.
            file.touch(0o600)
        if file.is_file() and not file.stat().st_size:
            return None
        header = read_header(file, harness)
        if os.path.realpath(header.cwd) != os.path.realpath(cwd):
            raise refusal(
                f"session {self._session.session_id!r} belongs to the folder {header.cwd}, not to "
                f"{cwd}. Run the task there, use another id, or fork {shlex.quote(str(file))}"
            )
        drop_torn_line(file)
        return header

    def save(self, unsaved: UnsavedLines) -> None:
        """Add lines to the file, or replace the file in one step."""
        if not (unsaved.is_whole and self._file.stat().st_size):
            append_to_file(self._file, unsaved.lines)
            return
        new = self._file.with_suffix(".jsonl.new")
        try:
            write_file(new, unsaved.lines, 0o600)
            new.replace(self._file)
        finally:
            new.unlink(missing_ok=True)
