"""Claude Code's transcripts, from which a conversation is saved and restored."""

from typing import ClassVar, Final

from ..._util.json_fields import Record
from ..session_files import SessionFiles

_PROJECT: Final = "task"
# The other entries with no `uuid` are the state of one process, such as its cost and its folder.
_NOTES_ON_MESSAGES: Final = ("summary", "content-replacement", "last-prompt")


class ClaudeSessionFiles(SessionFiles):
    variables: ClassVar = {
        "CLAUDE_CODE_PROJECT_DIR_NAME": _PROJECT,  # The usual name changes with the task's folder.
        "CLAUDE_CODE_EAGER_FLUSH": "1",  # The transcript is written before a turn's reply.
    }

    def place_for(self, session_id: str) -> str:
        return f"projects/{_PROJECT}/{session_id}.jsonl"

    def keeps(self, entry: Record) -> bool:
        return "uuid" in entry or entry.get("type") in _NOTES_ON_MESSAGES

    def ends_turn(self, entry: Record) -> bool | None:
        match entry:
            case {"isSidechain": True} | {"isMeta": True}:
                return None
            case {"type": "user"}:
                return False
            case {"type": "assistant", "message": {"content": [*_, {"type": "tool_use"}]}}:
                return False
            case {"type": "assistant"}:
                return True
        return None
