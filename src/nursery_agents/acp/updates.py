"""Reads an agent's `session/update` notifications into a turn."""

from typing import Final

from .._util.json_fields import Record, field, object_at
from .profile import Profile, ToolUse
from .turn import Turn

_MAX_OPEN_CALLS: Final = 1000
_ENDED: Final = ("completed", "failed")
# An agent may send these from a timer, which would hide a hung agent from its idle timeout.
_NO_PROGRESS: Final = frozenset(
    {
        *("available_commands_update", "config_option_update", "current_mode_update"),
        *("session_info_update", "usage_update", "user_message_chunk"),
    }
)


class Updates:
    """Follows the updates of one turn. An update of a tool call has only the changed fields."""

    def __init__(self, turn: Turn, profile: Profile) -> None:
        self.turn = turn
        self._profile = profile
        self._calls: dict[str, Record] = {}
        self._started: set[str] = set()
        self._message_id: object = None
        self._has_call_ended = False

    def take(self, update: Record) -> None:
        kind = field(update, "sessionUpdate", "")
        match kind:
            case "agent_message_chunk":
                self._take_text(update)
            case "agent_thought_chunk":
                self.turn.add_thought(field(object_at(update, "content"), "text", ""))
            case "tool_call" | "tool_call_update":
                self._take_call(update)
            case "notice":
                parts = (field(update, name, "") for name in ("title", "description"))
                self.turn.remark(": ".join(filter(None, parts)))
            case _ if kind not in _NO_PROGRESS:
                self.turn.note_activity(kind)

    def take_call_to_approve(self, update: Record) -> ToolUse | None:
        """Return the call that a permission request is about, or None for one of our own tools."""
        call = self._merge(update)
        if self._profile.is_call_of_supervisor(call):
            return None
        self._start(call)
        return self._profile.describe_call(call)

    def _take_text(self, update: Record) -> None:
        message_id = update.get("messageId")
        if message_id != self._message_id and self.turn.text:
            self.turn.end_message()
        self._message_id = message_id
        self.turn.add_text(field(object_at(update, "content"), "text", ""))

    def _take_call(self, update: Record) -> None:
        call_id = field(update, "toolCallId", "")
        if call_id not in self._calls and update["sessionUpdate"] == "tool_call_update":
            return  # The call has ended, or belongs to an earlier turn.
        if call_id not in self._calls and self._has_call_ended:  # The model has been asked again.
            self._has_call_ended = False
            self.turn.expect_message()
        call = self._merge(update)
        has_ended = call.get("status") in _ENDED
        if self._profile.is_call_of_supervisor(call):  # The tool server reports such a call.
            if call_id not in self._started:
                self._started.add(call_id)
                self.turn.end_message()
        elif has_ended or self._profile.has_arguments(call):
            is_new = self._start(call)
            output = self._profile.read_output(call)
            if has_ended:
                self.turn.end_call(call_id, output, is_error=call["status"] == "failed")
            elif output and not is_new:
                self.turn.update_call(call_id, output)
        else:
            self.turn.note_activity("tool_call")
        if has_ended:
            del self._calls[call_id]
            self._started.discard(call_id)
            self._has_call_ended = self._profile.is_model_writing is None

    def _merge(self, update: Record) -> Record:
        call_id = field(update, "toolCallId", "")
        if call_id not in self._calls and len(self._calls) >= _MAX_OPEN_CALLS:
            raise TypeError(f"over {_MAX_OPEN_CALLS:,} tool calls are open")
        call = self._calls.setdefault(call_id, {"toolCallId": call_id})
        meta = {**object_at(call, "_meta"), **object_at(update, "_meta")}
        call.update({name: value for name, value in update.items() if value is not None})
        call["_meta"] = meta
        return call

    def _start(self, call: Record) -> bool:
        """Report the start of a call, and return False if that has been done before."""
        call_id = call["toolCallId"]
        if call_id in self._started:
            return False
        self._started.add(call_id)
        use = self._profile.describe_call(call)
        self.turn.end_message({"id": call_id, "name": use.name, "arguments": use.arguments})
        self.turn.start_call(call_id, use.name, use.arguments)
        return True
