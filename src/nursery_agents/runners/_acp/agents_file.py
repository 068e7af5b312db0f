"""An agent's own file of its session, in the agent's private home. All of this may block."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Final, NamedTuple

from ..._util.json_fields import Record
from ..._values.harness import SESSION_HEADER_TYPE
from ..._values.sizes import MAX_SESSION_BYTES
from ..._workspace.no_links import create_file, open_plain_file
from ...acp.saved_session import MAX_ENTRY_BYTES, as_line, read_entry, refusal, require_plain_id
from ...acp.session_files import SessionFiles

_MARK_BYTES: Final = 1024


class UnsavedLines(NamedTuple):
    """Whole lines to save. With `is_whole`, they take the place of all earlier lines."""

    lines: bytes
    is_whole: bool


class AgentsFile:
    """Restores the file, and then reads what the agent adds. Make this before the agent starts.

    The methods raise `OSError` or `CannotStartError`.

    Attributes:
        has_grown: The agent has added a message.
        is_turn_over: The last message that the agent has added is the end of a turn.
    """

    def __init__(self, files: SessionFiles) -> None:
        self.has_grown = False
        self.is_turn_over = False
        self._files = files
        self._home = Path(os.path.realpath(files.home))  # Any link below this is the agent's.
        self._position = 0
        self._mark = b""  # The bytes before `_position`, which show whether the file is the same.
        self._restored_bytes = 0

    def restore(
        self, session_id: str, entries: Iterable[tuple[bytes, Record]], instructions: str | None
    ) -> None:
        """Write an earlier conversation, and any new `instructions`, for the agent to resume."""
        last = None
        place = self._files.place_for(require_plain_id(session_id))
        with create_file(self._home / place, 0o600) as file:
            for line, entry in entries:
                if self._files.keeps(entry):
                    file.write(line)
                    self._advance(line)
                    last = entry
            if last is None:
                raise refusal("the saved session has no messages")
            self._restored_bytes = self._position
            change = None if instructions is None else self._files.restate(instructions, last)
            if change is not None:
                file.write(as_line(change))

    def read(self, session_id: str, *, is_whole: bool) -> UnsavedLines:
        """Return the lines since the last call or the restoring, or all lines with `is_whole`."""
        pattern = self._files.pattern_for(require_plain_id(session_id))
        path = next(self._home.glob(pattern), None)
        if path is None:
            raise FileNotFoundError("the agent has no file of its session")
        with open_plain_file(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_SESSION_BYTES:
                raise refusal(f"the session has over {MAX_SESSION_BYTES:,} bytes")
            file.seek(self._position - len(self._mark))
            # An agent may take back a message that it has written.
            is_whole = is_whole or file.read(len(self._mark)) != self._mark
            if is_whole:
                file.seek(0)
            text = file.read(max(size - file.tell(), 0))
        if is_whole:
            self._position, self._mark = 0, b""
        if size < self._restored_bytes:  # The agent has cut out what it no longer needs.
            self._restored_bytes = 0
        whole_lines = io.BytesIO(text[: text.rfind(b"\n") + 1])
        lines = b"".join([line for line in whole_lines if self._take(line)])
        if is_whole and not lines:
            raise refusal("the agent's file of its session has no messages")
        return UnsavedLines(lines, is_whole)

    def _take(self, line: bytes) -> bool:
        """Note a line, and return whether it is to be saved."""
        if len(line) > MAX_ENTRY_BYTES:
            raise refusal(f"a line of the session has over {MAX_ENTRY_BYTES:,} bytes")
        self._advance(line)
        entry = read_entry(line)
        if entry is None or entry.get("type") == SESSION_HEADER_TYPE:
            return False
        ends_turn = self._files.ends_turn(entry)
        if ends_turn is not None and self._position > self._restored_bytes:
            self.has_grown = True
            self.is_turn_over = ends_turn
        return self._files.keeps(entry)

    def _advance(self, line: bytes) -> None:
        self._position += len(line)
        self._mark = (self._mark + line[-_MARK_BYTES:])[-_MARK_BYTES:]
