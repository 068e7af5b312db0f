"""Translates Pi's events into our own, and judges a run by its last message.

A field of the wrong shape raises `TypeError`. Fields that are not needed are not looked at.
"""

from collections.abc import Mapping
from typing import Final, Literal

import attrs

from .._util.json_fields import Record, amount, field
from .._values import events
from .._values.lifecycle import StopReason
from .._values.provider_wording import read_provider_error
from .._values.reports import Settled
from .._values.sizes import PREVIEW_CHARS, short_diagnostic
from .._values.usage import NO_USAGE, Usage

_OUTCOMES: Final[dict[str, Literal["cut_off", "error", "aborted"]]] = {
    "length": "cut_off",
    "error": "error",
    "aborted": "aborted",
}
# These events do not count as progress. An extension can send them from a timer, which would hide a
# hung agent from its idle timeout.
_NO_PROGRESS: Final = frozenset({"entry_appended", "session_info_changed", "queue_update"})


def translate(child_id: str, record: Record) -> events.Event | None:
    """Return our event for one of Pi's records, or None if the record is to be ignored."""
    kind = record["type"]
    match kind:
        case "message_update":
            update: Record = field(record, "assistantMessageEvent", {})
            kind = field(update, "type", "message_update")
            if kind == "text_delta":
                return events.TextDelta(child_id=child_id, text=field(update, "delta", ""))
            if kind == "thinking_delta":
                return events.ThinkingDelta(child_id=child_id, text=field(update, "delta", ""))
        case "message_end":
            return _message_ended(child_id, field(record, "message", {}))
        case "tool_execution_start":
            return events.ToolStarted(
                child_id=child_id,
                call_id=field(record, "toolCallId", ""),
                name=field(record, "toolName", ""),
                arguments=record.get("args"),
            )
        case "tool_execution_update":
            return events.ToolUpdated(
                child_id=child_id,
                call_id=field(record, "toolCallId", ""),
                preview=_text(record.get("partialResult"))[-PREVIEW_CHARS:],
            )
        case "tool_execution_end":
            return events.ToolEnded(
                child_id=child_id,
                call_id=field(record, "toolCallId", ""),
                preview=_text(record.get("result"))[-PREVIEW_CHARS:],
                is_error=bool(record.get("isError")),
            )
        case "auto_retry_start" | "summarization_retry_scheduled":
            return events.Retrying(
                child_id=child_id,
                attempt=int(amount(record, "attempt")),
                delay=amount(record, "delayMs") / 1000,
                error=field(record, "errorMessage", ""),
            )
        case "compaction_end" if record.get("result"):
            return events.Compacted(child_id=child_id, usage=_usage(field(record, "result", {})))
        case "entry_appended":
            entry: Record = field(record, "entry", {})
            if entry.get("type") == "usage":
                purpose = field(entry, "kind", "")
                return events.Spent(child_id=child_id, usage=_usage(entry, 1), purpose=purpose)
        case "extension_error":
            text = f"extension {record.get('extensionPath')} failed: {record.get('error')}"
            return short_diagnostic(child_id, text)
    return None if kind in _NO_PROGRESS else events.Activity(child_id=child_id, name=kind)


def with_provider_error(
    event: events.MessageEnded, status: int | None = None, headers: Mapping[str, str] | None = None
) -> events.MessageEnded:
    """Add to a failed message what its error means, given the failed response if that is known."""
    if event.outcome != "error":
        return event
    error = read_provider_error(event.error or "", at=event.at, status=status, headers=headers)
    return attrs.evolve(event, provider_error=error)


def verdict(last_answer: events.MessageEnded | None, *, aborted: bool) -> Settled:
    """Judge a settled run by its last answer.

    Pi itself reports success, and exits with 0, whatever the provider said.
    """
    message = last_answer.message if last_answer else {}
    stop = message.get("stopReason")
    if aborted or stop == "aborted":
        return Settled(StopReason.ABORTED, "the run was aborted from inside Pi")
    if stop == "error":
        error = message.get("errorMessage") or "the provider gave no reason"
        return Settled(StopReason.MODEL_ERROR, str(error))
    if stop == "length":
        return Settled(StopReason.TOKEN_LIMIT, "the answer was cut off at the token limit")
    # A tool may end the run itself, and then no text is owed.
    if stop == "toolUse" or (last_answer and last_answer.text.strip()):
        return Settled(StopReason.FINISHED)
    return Settled(StopReason.EMPTY_ANSWER, "the model's last message has no text")


def has_price(model: Record) -> bool:
    """Return whether Pi knows what the model's tokens cost, or learns the cost from each reply."""
    if model.get("provider") == "openrouter" or "openrouter.ai" in field(model, "baseUrl", ""):
        return True
    cost: Record = field(model, "cost", {})
    prices = [cost.get("input"), cost.get("output")]
    return any(isinstance(price, int | float) and price > 0 for price in prices)


def _message_ended(child_id: str, message: Record) -> events.MessageEnded | None:
    role = field(message, "role", "")
    # Only newer versions of Pi send the system prompt, which is the same for every child.
    if role == "system":
        return None
    from_model = role == "assistant"
    # An abort during a tool call adds an empty answer, and so does a call that was refused.
    is_placeholder = message.get("stopReason") in ("aborted", "error") and not message.get(
        "content"
    )
    names = [field(message, "provider", ""), field(message, "model", "")] if from_model else []
    return events.MessageEnded(
        child_id=child_id,
        role=role,
        text=_text(message),
        message=message,
        usage=_usage(message, turns=1 if from_model and not is_placeholder else 0),
        is_cost_billed=_cost(message).get("totalFromProvider") is True,
        model="/".join(filter(None, names)) or None,
        outcome=_OUTCOMES.get(field(message, "stopReason", ""), "complete"),
        error=field(message, "errorMessage", "")[:PREVIEW_CHARS] or None,
    )


def _text(holder: object) -> str:
    # An extension can give a result or a message any shape, and Pi passes it on unchanged.
    content = holder.get("content") if isinstance(holder, dict) else holder
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = (b for b in content if isinstance(b, dict) and b.get("type") == "text")
    return "".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def _cost(holder: Record) -> Record:
    usage: Record = field(holder, "usage", {})
    return field(usage, "cost", {})


def _usage(holder: Record, turns: int = 0) -> Usage:
    usage: Record = field(holder, "usage", {})
    if not usage and not turns:
        return NO_USAGE
    cost = _cost(holder)
    total = cost.get("total")
    return Usage(
        input_tokens=int(amount(usage, "input")),
        output_tokens=int(amount(usage, "output")),
        cache_read_tokens=int(amount(usage, "cacheRead")),
        cache_write_tokens=int(amount(usage, "cacheWrite")),
        # A catalogue of models may use a negative number for a price that varies.
        cost=0.0 if isinstance(total, int | float) and total < 0 else amount(cost, "total"),
        turns=turns,
    )
