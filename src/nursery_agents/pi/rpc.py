"""The client's side of `pi --mode rpc`, the protocol of JSON lines that drives Pi.

This module does no I/O. It takes Pi's bytes, and gives reports and bytes for Pi.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

import attrs

from .._util.framing import LineSplitter, Oversized
from .._util.json_fields import Record, encode_line, field
from .._values import events
from .._values.lifecycle import StopReason
from .._values.refusals import explain_no_price
from .._values.reports import Accepted, Failed, Report, Settled
from .._values.sizes import short_diagnostic
from . import explain
from .deltas import BEHIND_LINES, Merger
from .dialogs import Dialogs
from .translate import has_price, translate, verdict, with_provider_error

_AGENT_END: Final = re.compile(rb'\s*\{\s*"type"\s*:\s*"agent_end"')
_RECORD_START: Final = re.compile(r'\{"(?:type|id)":')
_ECHO_OVERHEAD_BYTES: Final = 200  # Pi sends a message back inside an event.


@attrs.define
class Receipt:
    """Pi's response to a steering or follow-up message.

    Attributes:
        in_time: Pi was still running when it took the message. An idle Pi takes a message too, and
            never acts on it.
    """

    id: str
    answered: bool = False
    in_time: bool = False
    error: str | None = None

    def record_response(self, *, in_time: bool, error: str | None) -> None:
        self.answered = True
        self.in_time = in_time
        self.error = error


class _HeldPrompt(NamedTuple):
    """An encoded prompt that is held back until Pi has said which model it has."""

    line: bytes
    has_images: bool
    allows: Callable[[Record], bool] | None


class RpcClient:
    """The state of one conversation with Pi. It sends no command that changes the user's settings.

    Attributes:
        busy: A prompt or a run is under way.
        accepted: Pi has taken the first prompt.
    """

    def __init__(
        self,
        child_id: str,
        send: Callable[[bytes], None],
        report: Callable[[Report], None],
        *,
        max_line_bytes: int,
        allow_stray_lines: bool = False,
        allow_commands: bool = False,
        needs_price: bool = False,
        answers_dialogs: bool = False,
        secrets: Mapping[str, str | None] | None = None,
        on_login_question: Callable[[str], None] | None = None,
    ) -> None:
        self.busy = False
        self.accepted = False
        self._dialogs = Dialogs(
            child_id,
            send,
            are_answered=answers_dialogs,
            secrets=secrets,
            on_login_question=on_login_question,
        )
        self._lines = LineSplitter(max_line_bytes)
        self._child_id = child_id
        self._send = send
        self._report = report
        self._max_line_bytes = max_line_bytes
        self._allow_stray_lines = allow_stray_lines
        self._allow_commands = allow_commands
        self._needs_price = needs_price
        self._command_count = 0
        self._held_back: _HeldPrompt | None = None
        self._prompt_taken = False  # Unlike `accepted`, this is about the latest prompt.
        self._run_started = False
        self._asked_state = False
        self._aborting = False
        self._last_answer: events.MessageEnded | None = None
        self._state_query: str | None = None
        self._command_error: str | None = None
        self._receipt: Receipt | None = None
        self._undelivered = 0

    def prompt(
        self,
        text: str,
        images: Sequence[tuple[str, str]] = (),
        allows: Callable[[Record], bool] | None = None,
    ) -> None:
        """Send a prompt. Each image is a media type and the data in Base64.

        If `allows` is given, it is first called with Pi's state. If it returns False, the prompt is
        dropped with no report.
        """
        blocks = [{"type": "image", "mimeType": kind, "data": data} for kind, data in images]
        try:
            _, line = self._encode_text("prompt", text, {"images": blocks} if blocks else {})
        except ValueError as error:
            self._report(Failed(StopReason.PROMPT_REJECTED, str(error)))
            return
        self.busy = True
        self._prompt_taken = False
        self._run_started = False
        self._asked_state = False
        self._last_answer = None
        self._state_query = None
        if allows or images or (self._needs_price and not self.accepted):
            self._held_back = _HeldPrompt(line, has_images=bool(images), allows=allows)
            self._state_query = self._send_command("get_state")
        else:
            self._send(line)

    def queue(self, command: str, text: str) -> Receipt:
        """Send a "steer" or "follow_up" message. Only the latest receipt gets Pi's response."""
        command_id, line = self._encode_text(command, text, {})
        self._send(line)
        self._receipt = Receipt(command_id)
        return self._receipt

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        self._dialogs.reply(question, value, error)

    def abort(self) -> None:
        """Stop the run, now or as soon as Pi has accepted the prompt."""
        self._aborting = True
        if self.accepted:  # Pi would confirm an earlier abort, and then run the prompt anyway.
            # Older versions of Pi refuse this command, which does no harm.
            self._send_command("clear_queue")
            self._send_command("abort")
        self._dialogs.cancel_all()  # Pi's abort waits for open dialogs.

    def receive(self, data: bytes) -> None:
        """Take bytes from Pi, and make the reports that they lead to."""
        lines = self._lines.feed(data)
        if len(lines) < BEHIND_LINES:
            for line in lines:
                for report in self._read_line(line):
                    self._report(report)
        else:
            merger = Merger(self._report)
            for line in lines:
                if not merger.take_repeat(line):
                    merger.add(line, self._read_line(line))
            merger.flush()
        # An extension may have handled the prompt. Only Pi's state shows whether a run will follow.
        if self.busy and self._prompt_taken and not self._run_started and not self._asked_state:
            self._asked_state = True
            self._state_query = self._send_command("get_state")

    def explain_exit(self, code: int | None, stderr: str) -> str:
        """Explain why Pi has exited. The text is for a Pi that had not settled."""
        return explain.early_exit(
            code,
            stderr,
            accepted=self.accepted,
            saw_dialog=self._dialogs.saw_other_dialog,
            in_mid_line=self._lines.in_mid_line,
        )

    def _encode_text(self, command: str, text: str, more: Record) -> tuple[str, bytes]:
        if text.startswith("/") and not self._allow_commands:
            text = " " + text  # Pi looks for commands in the first column only.
        command_id = self._next_id()
        line = encode_line({"id": command_id, "type": command, "message": text, **more})
        if len(line) + _ECHO_OVERHEAD_BYTES > self._max_line_bytes:
            raise ValueError(
                f"the text takes {len(line):,} bytes, too many for Pi to repeat "
                f"within max_line_bytes ({self._max_line_bytes:,})"
            )
        return command_id, line

    def _next_id(self) -> str:
        self._command_count += 1
        return str(self._command_count)

    def _send_command(self, command: str) -> str:
        command_id = self._next_id()
        self._send(encode_line({"id": command_id, "type": command}))
        return command_id

    def _read_line(self, line: bytes | Oversized) -> list[Report]:
        if isinstance(line, Oversized):
            if _AGENT_END.match(line.head):  # This event only repeats the run's messages.
                return [events.Activity(child_id=self._child_id, name="agent_end")]
            error = explain.oversized_line(line.head, self._max_line_bytes)
            return [Failed(StopReason.PROTOCOL_ERROR, error)]
        text = line.decode(errors="replace")
        record = _decode(text)
        if record is not None:
            return self._on_record(record, text)
        if not text.strip():
            return []
        if not self._allow_stray_lines:
            return [Failed(StopReason.PROTOCOL_ERROR, explain.stray_line(text))]
        # Noise that lacks a newline of its own arrives in front of Pi's next record.
        start = _RECORD_START.search(text)
        record = _decode(text[start.start() :]) if start else None
        if start and record:
            return [
                short_diagnostic(self._child_id, text[: start.start()]),
                *self._on_record(record, text),
            ]
        return [short_diagnostic(self._child_id, text)]

    def _on_record(self, record: Record, text: str) -> list[Report]:
        try:
            match record["type"]:
                case "response":
                    return self._on_response(record)
                case "extension_ui_request":
                    return self._dialogs.receive(record)
                case "agent_settled":
                    aborted = record.get("aborted") is True
                    return self._settle(verdict(self._last_answer, aborted=aborted))
                case _:
                    return self._on_event(record)
        except TypeError as error:
            return [Failed(StopReason.PROTOCOL_ERROR, explain.misshapen_record(text, error))]

    def _on_event(self, record: Record) -> list[Report]:
        reports: list[Report] = []
        match record["type"]:
            case "agent_start":
                self.busy = True
                self._run_started = True
                if self._aborting and self.accepted:
                    self.abort()  # After an abort, older versions of Pi run a queued message.
                reports += self._accept()
            case "queue_update":
                queues: list[list[str]] = [field(record, q, []) for q in ("steering", "followUp")]
                self._undelivered = sum(map(len, queues))
            case "extension_error" if record.get("event") == "command":
                self._command_error = f"{record.get('extensionPath')}: {record.get('error')}"
        event = translate(self._child_id, record)
        if event is not None:
            if isinstance(event, events.MessageEnded) and event.role == "assistant":
                event = self._last_answer = with_provider_error(event, *self._dialogs.refusal or ())
            reports.append(event)
        return reports

    def _on_response(self, record: Record) -> list[Report]:
        error = None if record.get("success") else field(record, "error", "no reason given")
        match record.get("command"):
            case "prompt" if error is None:
                return self._accept()
            case "prompt" if error is not None:
                self.busy = False
                return [Failed(StopReason.PROMPT_REJECTED, explain.rejected_prompt(error))]
            case "get_state" if record.get("id") not in (None, self._state_query):
                pass  # This response is to a question about an earlier prompt.
            case "get_state" if self._held_back is not None:
                return self._send_held_prompt(field(record, "data", {}), self._held_back)
            case "get_state" if self.busy and not self._run_started and error is None:
                state: Record = field(record, "data", {})
                if not state.get("isStreaming"):
                    failure = self._command_error
                    reason = StopReason.EXTENSION_ERROR if failure else StopReason.HANDLED
                    return self._settle(Settled(reason, failure))
            case "steer" | "follow_up" if self._receipt and self._receipt.id == record.get("id"):
                self._receipt.record_response(in_time=self.busy, error=error)
            case "parse":
                return [Failed(StopReason.PROTOCOL_ERROR, f"Pi could not read its input: {error}")]
        return []

    def _send_held_prompt(self, state: Record, prompt: _HeldPrompt) -> list[Report]:
        """Send the prompt, unless Pi's state shows that it must be refused."""
        self._held_back = None
        self.busy = False
        if self._aborting:
            return [verdict(None, aborted=True)]
        if prompt.allows is not None and not prompt.allows(state):
            return []
        model: Record = field(state, "model", {})
        name = f"{model.get('provider')}/{model.get('id')}"
        # If Pi has no model, its own error for the prompt explains more than ours would.
        if model.get("provider") not in (None, "unknown"):
            if self._needs_price and not has_price(model):
                return [Failed(StopReason.NO_PRICE, explain_no_price(name))]
            if prompt.has_images and "image" not in field(model, "input", ["image"]):
                # Pi would leave the images out, and the model would answer all the same.
                return [Failed(StopReason.PROMPT_REJECTED, f"the model {name} takes no images")]
        self.busy = True
        self._send(prompt.line)
        return []

    def _accept(self) -> list[Report]:
        self._prompt_taken = True
        if self.accepted:
            return []
        self.accepted = True
        if self._aborting:
            self.abort()
        return [Accepted()]

    def _settle(self, settled: Settled) -> list[Report]:
        self.busy = False
        if self._undelivered and not self._aborting:
            lost = f"the agent settled with {self._undelivered} queued message(s) unread"
            return [short_diagnostic(self._child_id, lost), settled]
        return [settled]


def _decode(text: str) -> Record | None:
    try:
        record = json.loads(text)  # Faster decoders reject lone surrogates, which Pi sends.
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("type"), str) else None
