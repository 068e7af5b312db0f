"""The client's side of `pi --mode rpc`, without I/O: bytes in, bytes and reports out."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Final

import attrs

from .._values import events
from .._values.lifecycle import StopReason
from .._values.refusals import explain_no_price
from .._values.reports import Accepted, Failed, Report, Settled
from .._values.sizes import short_diagnostic
from . import explain
from .deltas import BEHIND_LINES, Merger
from .dialogs import Dialogs
from .framing import LineSplitter, Oversized
from .translate import Record, field, has_price, translate, verdict

_AGENT_END: Final = re.compile(rb'\s*\{\s*"type"\s*:\s*"agent_end"')
_RECORD_START: Final = re.compile(r'\{"(?:type|id)":')
_ECHO_OVERHEAD_BYTES: Final = 200  # Pi sends a message back inside an event.


@attrs.define
class Receipt:
    """What became of a steering or follow-up message."""

    id: str
    answered: bool = False
    in_time: bool = False
    error: str | None = None


class RpcClient:
    """One conversation. Only commands that leave the user's settings alone are ever sent.

    Attributes:
        busy: A prompt or a run is under way.
        accepted: Pi has taken the prompt.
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
    ) -> None:
        self.busy = self.accepted = False
        self._dialogs = Dialogs(child_id, lambda r: send(_encode(r)), are_answered=answers_dialogs)
        self._lines = LineSplitter(max_line_bytes)
        self._child_id = child_id
        self._send = send
        self._report = report
        self._max_line_bytes = max_line_bytes
        self._allow_stray_lines = allow_stray_lines
        self._allow_commands = allow_commands
        self._needs_price = needs_price
        self._ids = map(str, itertools.count(1))
        self._held_back: tuple[bytes, bool] | None = None  # A prompt, and whether it has images.
        self._allows: Callable[[Record], bool] | None = None
        self._taken = self._run_started = self._asked_state = self._aborting = False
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
        """Each image is a media type and Base64.

        `allows` gets Pi's state first. If it returns False, the prompt is dropped with no report.
        """
        blocks = [{"type": "image", "mimeType": kind, "data": data} for kind, data in images]
        try:
            _, line = self._encode_text("prompt", text, {"images": blocks} if blocks else {})
        except ValueError as error:
            self._report(Failed(StopReason.PROMPT_REJECTED, str(error)))
            return
        self._taken = self._run_started = self._asked_state = False
        self._last_answer, self._state_query, self.busy = None, None, True
        self._allows = allows
        if allows or images or (self._needs_price and not self.accepted):
            self._held_back = (line, bool(images))  # Until Pi has said what its model is.
            self._state_query = self._command("get_state")
        else:
            self._send(line)

    def queue(self, command: str, text: str) -> Receipt:
        """Send "steer" or "follow_up". Only the latest receipt is filled in."""
        command_id, line = self._encode_text(command, text, {})
        self._send(line)
        self._receipt = Receipt(command_id)
        return self._receipt

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        self._dialogs.reply(question, value, error)

    def abort(self) -> None:
        self._aborting = True
        if self.accepted:  # Any earlier, it would succeed and be lost.
            self._command("clear_queue")  # Older versions refuse this, which does no harm.
            self._command("abort")
        self._dialogs.cancel_all()  # An abort waits for them.

    def receive(self, data: bytes) -> None:
        lines = self._lines.feed(data)
        if len(lines) < BEHIND_LINES:
            for line in lines:
                for report in self._read(line):
                    self._report(report)
        else:
            merger = Merger(self._report)
            for line in lines:
                if not merger.take_repeat(line):
                    merger.add(line, self._read(line))
            merger.flush()
        # An extension may have taken the prompt, and may or may not have begun a run.
        if self.busy and self._taken and not self._run_started and not self._asked_state:
            self._asked_state = True
            self._state_query = self._command("get_state")

    def explain_exit(self, code: int | None, stderr: str) -> str:
        """Why Pi is gone, in case it had not settled."""
        return explain.early_exit(
            code,
            stderr,
            accepted=self.accepted,
            saw_dialog=self._dialogs.saw_one,
            in_mid_line=self._lines.in_mid_line,
        )

    def _encode_text(self, command: str, text: str, more: Record) -> tuple[str, bytes]:
        if text.startswith("/") and not self._allow_commands:
            text = " " + text  # Pi looks for commands in the first column only.
        command_id = next(self._ids)
        line = _encode({"id": command_id, "type": command, "message": text, **more})
        if len(line) + _ECHO_OVERHEAD_BYTES > self._max_line_bytes:
            raise ValueError(
                f"the text takes {len(line):,} bytes, too many for Pi to repeat "
                f"within max_line_bytes ({self._max_line_bytes:,})"
            )
        return command_id, line

    def _command(self, command: str) -> str:
        self._send(_encode({"id": (command_id := next(self._ids)), "type": command}))
        return command_id

    def _read(self, line: bytes | Oversized) -> list[Report]:
        if isinstance(line, Oversized):
            if _AGENT_END.match(line.head):  # It only repeats the run's messages.
                return [events.Activity(child_id=self._child_id, name="agent_end")]
            error = explain.oversized_line(line.head, self._max_line_bytes)
            return [Failed(StopReason.PROTOCOL_ERROR, error)]
        text = line.decode(errors="replace")
        if (record := _decode(text)) is not None:
            return self._handle(record, text)
        if not text.strip():
            return []
        if not self._allow_stray_lines:
            return [Failed(StopReason.PROTOCOL_ERROR, explain.stray_line(text))]
        # Noise that lacks a newline of its own arrives in front of Pi's next record.
        if (start := _RECORD_START.search(text)) and (record := _decode(text[start.start() :])):
            return [
                short_diagnostic(self._child_id, text[: start.start()]),
                *self._handle(record, text),
            ]
        return [short_diagnostic(self._child_id, text)]

    def _handle(self, record: Record, text: str) -> list[Report]:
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
                self.busy = self._run_started = True
                if self._aborting and self.accepted:
                    self.abort()  # Older versions go on to a queued message after an abort.
                reports += self._accept()
            case "queue_update":
                queues: list[list[str]] = [field(record, q, []) for q in ("steering", "followUp")]
                self._undelivered = sum(map(len, queues))
            case "extension_error" if record.get("event") == "command":
                self._command_error = f"{record.get('extensionPath')}: {record.get('error')}"
        if (event := translate(self._child_id, record)) is not None:
            if isinstance(event, events.MessageEnded) and event.role == "assistant":
                self._last_answer = event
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
                pass  # It was asked about an earlier prompt.
            case "get_state" if self._held_back is not None:
                return self._release(field(record, "data", {}), *self._held_back)
            case "get_state" if self.busy and not self._run_started and error is None:
                state: Record = field(record, "data", {})
                if not state.get("isStreaming"):
                    failure = self._command_error
                    reason = StopReason.EXTENSION_ERROR if failure else StopReason.HANDLED
                    return self._settle(Settled(reason, failure))
            case "steer" | "follow_up" if self._receipt and self._receipt.id == record.get("id"):
                # An idle Pi takes a message too, and never acts on it.
                self._receipt.in_time = self.busy
                self._receipt.answered, self._receipt.error = True, error
            case "parse":
                return [Failed(StopReason.PROTOCOL_ERROR, f"Pi could not read its input: {error}")]
        return []

    def _release(self, state: Record, prompt: bytes, has_images: bool) -> list[Report]:
        self._held_back, self.busy = None, False
        if self._aborting:
            return [verdict(None, aborted=True)]
        if self._allows is not None and not self._allows(state):
            return []
        model: Record = field(state, "model", {})
        name = f"{model.get('provider')}/{model.get('id')}"
        if model.get("provider") not in (None, "unknown"):  # Pi explains that better.
            if self._needs_price and not has_price(model):
                return [Failed(StopReason.NO_PRICE, explain_no_price(name))]
            if has_images and "image" not in field(model, "input", ["image"]):
                # Pi would leave them out, and the model would answer all the same.
                return [Failed(StopReason.PROMPT_REJECTED, f"the model {name} takes no images")]
        self.busy = True
        self._send(prompt)
        return []

    def _accept(self) -> list[Report]:
        self._taken = True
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


def _encode(command: Record) -> bytes:
    # backslashreplace writes a lone surrogate as the very escape that JSON has for it.
    text = json.dumps(command, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"


def _decode(text: str) -> Record | None:
    try:
        record = json.loads(text)  # Faster decoders reject lone surrogates, which Pi sends.
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("type"), str) else None
