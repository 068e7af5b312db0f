"""Reads the messages of the Claude Agent SDK, which the adapter passes on beside its updates.

The adapter's own text has Claude Code's warnings and errors among the model's words, and does not
say where a model call begins or ends.
"""

from typing import Final

from ..._util.json_fields import Record, amount, field, object_at, objects_in
from ..._values.task import Task
from ..._values.usage import Usage
from ..tool_server import SERVER_NAME
from ..turn import Ending, Turn
from .failures import read_error_message, read_result
from .spending import Spending

WANTED: Final = (
    *({"type": kind} for kind in ("stream_event", "assistant", "result", "rate_limit_event")),
    *({"type": "system", "subtype": kind} for kind in ("init", "status", "api_retry")),
)
_NO_MODEL: Final = "<synthetic>"


class Stream:
    """Follows the model calls of one turn.

    Attributes:
        is_writing: A call of the main agent is under way.
        ending: How the turn has ended, if the adapter's reply would not tell.
    """

    def __init__(self, task: Task[object], provider: str, spending: Spending) -> None:
        self.is_writing = False
        self.ending: Ending | None = None
        self._task = task
        self._provider = provider
        self._spending = spending
        self._limit: Record = {}
        self._message_id: object = None
        self._usage: Record = {}
        self._stop_reason: object = None
        self._whole_text = ""  # The start of the turn's text that a retry does not replace.
        self._subagent_messages: dict[str, object] = {}  # The latest id of each subagent's.

    def take(self, message: Record, turn: Turn) -> None:
        parent = field(message, "parent_tool_use_id", "")
        match message.get("type"), message.get("subtype"):
            case "stream_event", _ if not parent:
                self._take_event(object_at(message, "event"), turn)
            case "assistant", _ if parent:
                self._take_subagents(parent, object_at(message, "message"), turn)
            case "assistant", _:
                self._take_assistant(message, turn)
            case "result", _:
                self.is_writing = False
                self._spending.count_result(message, turn)
                self.ending = self.ending or read_result(message)
            case "rate_limit_event", _:
                self._limit = object_at(message, "rate_limit_info")
            case "system", "init":
                _require_supervisors_tools(message)
            case "system", "status" if message.get("status") == "requesting":
                self.is_writing = True
            case "system", "status" if message.get("status") == "compacting":
                turn.note_activity("compaction")
            case "system", "api_retry":
                error = f"{message.get('error_status') or 'connection error'}: {message['error']}"
                delay = amount(message, "retry_delay_ms") / 1000
                turn.note_retry(int(amount(message, "attempt")), delay, error)

    def _take_event(self, event: Record, turn: Turn) -> None:
        delta = object_at(event, "delta")
        match event.get("type"), delta.get("type"):
            case "message_start", _:
                self._begin_message(object_at(event, "message"), turn)
                self.is_writing = True
            case "content_block_delta", "text_delta":
                turn.add_text(field(delta, "text", ""))
            case "content_block_delta", "thinking_delta":
                turn.add_thought(field(delta, "thinking", ""))
            case "content_block_delta", _:
                turn.note_activity("tool_call")
            case "message_delta", _:
                self._stop_reason = delta.get("stop_reason")
                self._usage |= {k: n for k, n in object_at(event, "usage").items() if n}
                self._spending.count_call(self._usage, turn)
                self._usage = {}
            case "message_stop", _:
                self.is_writing = False

    def _begin_message(self, message: Record, turn: Turn) -> None:
        if self._stop_reason not in (None, "max_tokens"):
            turn.end_message()
        elif turn.text:  # The last call was cut off, and the model goes on after its whole blocks.
            turn.count(Usage(turns=1))
            if turn.text != self._whole_text:
                turn.drop_text()
                turn.add_text(self._whole_text)
        self._whole_text = turn.text
        self._message_id = message.get("id")
        self._usage = {**object_at(message, "usage")}
        self._stop_reason = None
        self.ending = None
        turn.use_model(f"{self._provider}/{field(message, 'model', '')}")
        turn.expect_message()

    def _take_assistant(self, wrapper: Record, turn: Turn) -> None:
        """Take a whole block of a message, or a message that was not streamed."""
        message = object_at(wrapper, "message")
        text = "".join(field(block, "text", "") for block in objects_in(message, "content"))
        if wrapper.get("error"):
            self.is_writing = False
            self.ending = read_error_message(wrapper, self._limit)
        elif message.get("model") == _NO_MODEL:
            is_commands_output = self._task.allow_commands and self._message_id is None
            (turn.add_text if is_commands_output else turn.remark)(text)
        elif message.get("id") == self._message_id:
            self._whole_text += text
        else:
            self._begin_message(message, turn)
            self._spending.count_call(self._usage, turn)
            self._stop_reason = message.get("stop_reason")
            self.is_writing = False
            turn.add_text(text)

    def _take_subagents(self, parent: str, message: Record, turn: Turn) -> None:
        """Count a call of one of Claude Code's own subagents, whose text is not the task's."""
        self.is_writing = False
        is_new = self._subagent_messages.get(parent) != message.get("id")
        if is_new and message.get("model") != _NO_MODEL:
            self._subagent_messages[parent] = message.get("id")
            turn.expect_message()
            self._spending.count_call(object_at(message, "usage"), turn)
            turn.end_message()


def _require_supervisors_tools(init: Record) -> None:
    for server in objects_in(init, "mcp_servers"):
        if server.get("name") == SERVER_NAME and server.get("status") != "connected":
            raise TypeError("the server of the task's Python tools is not connected")
