"""Reads what the adapter's updates say about one turn, beyond what the protocol has."""

import time
from collections.abc import Mapping

from ..._util.json_fields import Record, amount, field, object_at
from ..._values.lifecycle import StopReason
from ..._values.provider_errors import ProviderError
from ..._values.sizes import PREVIEW_CHARS
from ..._values.usage import Usage, difference, priced
from ..connection import RemoteError
from ..profile import read_error, read_stop_reason
from ..turn import Ending, Turn
from .errors import read_failure
from .tools import is_command

_MAX_ERROR_CHARS = 10_000


class TurnReader:
    """Follows one turn.

    Of each model call the adapter gives only the sum of its tokens, after the call's tools have
    run. That sum counts as input at the lowest price, until the turn's end has the true figures.

    Args:
        prices: The dollars per million tokens, as in `Model.cost`, if they are known.
    """

    def __init__(self, turn: Turn, prices: Mapping[str, float] | None) -> None:
        self.turn = turn
        self._prices = prices or {"input": 0.0, "output": 0.0}
        self._estimate = Usage()
        self._has_failed = False
        self._own_words = ""
        self._retries = 0
        self._has_model_replied = False
        self._has_called_tool = False  # This is about the latest model call.
        self._is_between_calls = False
        self._commands: dict[str, str] = {}  # The title of each command that is running.
        self._outputs: dict[str, str] = {}

    def output_of(self, call_id: str) -> str | None:
        """Return the end of what a command has put out, or None for another kind of call."""
        return self._outputs.get(call_id)

    def take(self, update: Record) -> bool:
        """See an update first, and return True if no more is to be made of the update."""
        match update.get("sessionUpdate"):
            case "session_info_update":
                self._take_status(object_at(update, "_meta", "codex"))
            case "usage_update":
                self._take_usage(int(amount(update, "used")), int(amount(update, "size")))
            case "agent_message_chunk" if update.get("messageId") is None:
                text = field(object_at(update, "content"), "text", "")
                self._own_words = (self._own_words + text)[:_MAX_ERROR_CHARS]
                return True
            case "agent_message_chunk":
                self._note_reply()
            case "tool_call" if field(update, "toolCallId", "").startswith("mcp_startup."):
                self.turn.remark(f"{update.get('title')}: {update.get('status')}")
                return True
            case "tool_call":
                self._note_reply()
                self._has_called_tool = True
                self._take_command(update)
            case "tool_call_update":
                self._take_command(update)
        return False

    def end(self, reply: Record | RemoteError) -> Ending:
        """Count the turn's true usage, and say how the turn ended."""
        if not isinstance(reply, RemoteError) and reply.get("usage") is not None:
            self.turn.correct(difference(self._priced(object_at(reply, "usage")), self._estimate))
        ending = self._read_reply(reply)
        if ending.stop_reason is StopReason.MODEL_ERROR:
            self.turn.drop_text()
        return ending

    def _read_reply(self, reply: Record | RemoteError) -> Ending:
        words = self._own_words.strip()
        if isinstance(reply, RemoteError):
            if read_error(reply).provider_error is not None:
                refusal = "401: the provider has refused Codex's API key or login"
                return Ending(StopReason.MODEL_ERROR, refusal, ProviderError("auth", 401))
            return read_failure(
                words or str(reply).removeprefix("Internal error: "), at=time.time()
            )
        ending = read_stop_reason(reply)
        if ending.stop_reason is not StopReason.FINISHED:
            return ending
        # Apart from an error, the adapter writes only its reply to a command such as /status.
        if self._has_failed or (words and self._has_model_replied):
            return read_failure(words or "Codex failed, and did not say why", at=time.time())
        if self._commands:
            command = next(iter(self._commands.values()))
            error = f"Codex ended its turn while a command was still running: {command:.200}"
            return Ending(StopReason.ABORTED, error)
        self.turn.add_text(words)
        return ending

    def _take_status(self, status: Record) -> None:
        if object_at(status, "threadStatus").get("type") == "systemError":
            self._has_failed = True
        error = object_at(status, "error")
        if error.get("willRetry") is True:
            self._retries += 1
            self.turn.drop_text()
            cause = field(error, "additionalDetails", "") or field(error, "message", "")
            self.turn.note_retry(self._retries, 0.0, cause)

    def _note_reply(self) -> None:
        """Note that a model call has given something, which may begin a message."""
        self._has_model_replied = True
        if self._is_between_calls:
            if not self._has_called_tool:
                self.turn.end_message()
            self.turn.expect_message()
            self._is_between_calls = self._has_called_tool = False

    def _take_usage(self, tokens: int, window: int) -> None:
        # Codex repeats a resumed session's last count, and reports an overflow as a full window.
        if not self._has_model_replied or tokens in (0, window):
            return
        if self._is_between_calls and not self.turn.text:  # The adapter hides some tools' calls.
            self._note_reply()
        self._is_between_calls = True
        self._retries = 0
        estimate = Usage(input_tokens=tokens, cost=tokens * min(self._prices.values()) / 1e6)
        self._estimate += estimate
        self.turn.count(estimate)

    def _take_command(self, update: Record) -> None:
        call_id = field(update, "toolCallId", "")
        if update["sessionUpdate"] == "tool_call" and is_command(update):
            self._outputs = {each: self._outputs[each] for each in self._commands}
            self._commands[call_id] = field(update, "title", "")
            self._outputs[call_id] = ""
        if call_id in self._commands:
            more = field(object_at(update, "_meta", "terminal_output_delta"), "data", "")
            self._outputs[call_id] = (self._outputs[call_id] + more)[-PREVIEW_CHARS:]
            if update.get("status") in ("completed", "failed"):
                del self._commands[call_id]

    def _priced(self, counts: Record) -> Usage:
        """Read the adapter's counts. Its total is of no use, since an overflow adds to that."""
        tokens = Usage(
            input_tokens=int(amount(counts, "inputTokens")),
            output_tokens=int(amount(counts, "outputTokens")),
            cache_read_tokens=int(amount(counts, "cachedReadTokens")),
            cache_write_tokens=int(amount(counts, "cachedWriteTokens")),
        )
        return priced(tokens, self._prices)
