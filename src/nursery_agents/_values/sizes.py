"""Estimating and limiting the memory that an agent's messages and events take."""

from typing import Final

from . import events

MAX_SESSION_BYTES: Final = 128 * 1024 * 1024  # Pi takes several times as much memory.
PREVIEW_CHARS: Final = 2000
_OBJECT_BYTES: Final = 64
_EVENT_BYTES: Final = 200


def weigh(value: object) -> int:
    """Estimate the bytes that decoded JSON takes in memory."""
    total = 0
    pending = [value]
    while pending:  # Recursion could overflow, since a model chooses how deep its arguments nest.
        item = pending.pop()
        total += _OBJECT_BYTES
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, dict):
            pending.extend(item)
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
    return total


def weigh_event(event: events.Event) -> int:
    """Estimate the bytes that an event takes in memory."""
    match event:
        case events.TextDelta() | events.ThinkingDelta() | events.Diagnostic():
            payload = len(event.text)
        case events.ToolUpdated() | events.ToolEnded() | events.Checked():
            payload = len(event.preview)
        case events.MessageEnded():
            payload = max(weigh(event.message), len(event.text))
        case events.ToolStarted():
            payload = weigh(event.arguments)
        case events.Retrying():
            payload = len(event.error)
        case events.Activity():
            payload = len(event.name)
        case _:
            payload = 0
    return _EVENT_BYTES + payload


def short_diagnostic(child_id: str, text: str) -> events.Diagnostic:
    """Return a `Diagnostic` with no more than the start of a long text."""
    return events.Diagnostic(child_id=child_id, text=text[:PREVIEW_CHARS])
