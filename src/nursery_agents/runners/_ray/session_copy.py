"""A session's copy on a node, and bringing its changes back. All of this may block."""

import os
import shutil
import tempfile
from hashlib import sha256
from pathlib import Path

from ..._values.context import Forked, Persistent
from .messages import Closed


class SessionCopy:
    """A node's copy of a session file. The constructor and `changes` raise `OSError`.

    Attributes:
        context: A context like the task's own, with the copy as its file.
    """

    def __init__(self, original: Forked | Persistent, contents: bytes | None, folder: Path) -> None:
        self._original = original.session_file
        self._file = folder / original.session_file.name
        self._length = len(contents or b"")
        self._digest = sha256(contents or b"").digest()
        if contents is not None:
            self._file.write_bytes(contents)
        self.context: Forked | Persistent = Forked(self._file)
        if isinstance(original, Persistent) and original.by_path:
            self.context = Persistent(self._file)
        elif isinstance(original, Persistent):
            self.context = Persistent(original.session_id, folder)

    def changes(self) -> tuple[bytes, bool]:
        """Return what the agent has written, and whether that replaces the whole session.

        An agent mostly appends, but may rewrite a session, as Pi does with an old format.
        """
        now = self._file.read_bytes() if self._length or self._file.exists() else b""
        if sha256(now[: self._length]).digest() == self._digest:
            return now[self._length :], False
        return now, True

    def name_original(self, text: str) -> str:
        """Put the original's path in place of the copy's, in a message for the user."""
        return text.replace(str(self._file), str(self._original))


def save_session(file: Path, closed: Closed) -> None:
    """Apply a node's changes to a session, whose lock the caller holds. Raises `OSError`."""
    file = file.resolve()
    if not closed.replaces_session:
        with open(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as session:
            session.write(closed.written)
        return
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        new = Path(folder, file.name)
        new.write_bytes(closed.written)
        shutil.copymode(file, new)
        new.replace(file)
