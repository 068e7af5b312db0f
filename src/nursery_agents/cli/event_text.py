"""A child's events as text for a person to read."""

import time
from typing import Final

from .._values import events
from .text import printable

PREVIEW_LINES: Final = 6


def common_lines(event: events.Event) -> list[str]:
    """Return the lines for an event that `run`, `logs` and `attach` all show in the same way."""
    match event:
        case events.ToolStarted():
            return [f"> {event.summary}"]
        case events.ToolEnded(is_error=True):
            # Pi ends a validation error with the arguments, whose last line is a brace.
            cause = event.preview.partition("\n\nReceived arguments:\n")[0]
            last_line = cause.strip().rpartition("\n")[2]
            return [f"  tool error: {last_line.strip() or 'no output'}"]
        case events.Retrying():
            return [f"retry {event.attempt} in {event.delay:g} s after: {event.error}"]
        case events.Checked():
            last_lines = event.preview.strip().splitlines()[-PREVIEW_LINES:]
            verdict = f"verify {'passed' if event.passed else 'failed'} in {event.seconds:.1f} s"
            return [verdict, *(f"  {line}" for line in last_lines)]
        case events.Diagnostic():
            return [f"note: {event.text}"]
        case events.Missed():
            return [f"({sum(event.counts.values())} events not shown)"]
    return []


class LogFormatter:
    """A formatter of one child's events as a running text, with the model's words as they come."""

    def __init__(self) -> None:
        self._is_in_mid_line = False
        self._message_was_streamed = False

    def format(self, event: events.Event) -> str:
        """Return the text to print for `event`, which is safe for a terminal and may be empty."""
        if isinstance(event, events.TextDelta):
            if event.text:
                self._is_in_mid_line = not event.text.endswith("\n")
                self._message_was_streamed = True
            return printable(event.text)
        lines = self._lines(event)
        if not lines:
            return ""
        return self.end_line() + printable("\n".join(lines) + "\n")

    def end_line(self) -> str:
        """Return a line break if the text so far has stopped in the middle of a line."""
        if not self._is_in_mid_line:
            return ""
        self._is_in_mid_line = False
        return "\n"

    def _lines(self, event: events.Event) -> list[str]:
        match event:
            case events.StateChanged():
                clock = time.strftime("%H:%M:%S", time.localtime(event.at))
                reason = event.stop_reason
                why = f" ({reason})" if reason and reason.value != event.state.value else ""
                return [f"[{clock}] {event.state}{why}"]
            case events.MessageEnded(role="user"):
                return [f"user: {event.text}"]
            case events.MessageEnded(role="assistant"):
                is_unseen = not self._message_was_streamed
                self._message_was_streamed = False
                return [event.text] if event.text and is_unseen else []
        return common_lines(event)
