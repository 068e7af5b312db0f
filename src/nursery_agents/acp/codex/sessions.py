"""Codex's rollout files, from which a conversation is saved and restored."""

from ..._util.json_fields import Record
from ..session_files import SessionFiles


class CodexSessionFiles(SessionFiles):
    def place_for(self, session_id: str) -> str:
        # Codex needs a time in the name, and finds the file by the id alone.
        return f"sessions/2000/01/01/rollout-2000-01-01T00-00-00-{session_id}.jsonl"

    def pattern_for(self, session_id: str) -> str:
        return f"sessions/*/*/*/rollout-*-{session_id}.jsonl"

    def ends_turn(self, entry: Record) -> bool | None:
        match entry:
            case {"type": "event_msg", "payload": {"type": "task_started"}}:
                return False
            case {"type": "event_msg", "payload": {"type": "task_complete"}}:
                return True
        return None

    def restate(self, instructions: str, last_entry: Record) -> Record:
        """Codex has the instructions as a message of the conversation, and adds no second one."""
        text = "The instructions that came with the earlier tasks no longer hold."
        if instructions:
            text += f" These take their place:\n\n{instructions}"
        content = [{"type": "input_text", "text": text}]
        message = {"type": "message", "role": "developer", "content": content}
        entry = {"timestamp": last_entry.get("timestamp"), "type": "response_item"}
        ordinal = last_entry.get("ordinal")
        if isinstance(ordinal, int):
            entry["ordinal"] = ordinal + 1
        return {**entry, "payload": message}
