"""One child's progress, for a person to read."""

import time
from typing import Final

import trio
from rich.text import Text

from .. import Child, State
from .._values import events
from .terminal import printable, say

_PREVIEW_LINES: Final = 6


class Narrator:
    """Prints a line for each step, and has a `view` for a live display."""

    def __init__(self) -> None:
        self._latest: tuple[str, str] | None = None  # A copy: the display has its own thread.
        self._remark = ""

    def view(self) -> Text:
        if self._latest is None:
            return Text()
        status, preview = self._latest
        tail = preview.splitlines()[-_PREVIEW_LINES:] if status == "writing" else []
        return Text(printable("\n".join([*tail, f"[{status}]"])), style="dim")

    async def follow(self, child: Child) -> None:
        async with child.events() as stream:
            async for event in stream:
                self._latest = (child.status, child.preview)
                for line in self._lines(child, event):
                    # A full pipe or a paused terminal must not stop the timeouts.
                    await trio.to_thread.run_sync(say, line)

    def _lines(self, child: Child, event: events.Event) -> list[str]:
        match event:
            case events.StateChanged(state=State.RUNNING):
                return [f"running (pid {child.pid})", f"its id is {child.id}"]
            case events.MessageEnded(role="assistant"):
                # Held back until a tool call shows that it is not the answer.
                self._remark = event.text.strip()
            case events.ToolStarted():
                remark, self._remark = self._remark, ""
                return [*filter(None, [remark]), *remarks(event)]
        return remarks(event)


def remarks(event: events.Event) -> list[str]:
    """The lines for an event that reads the same wherever it is shown."""
    match event:
        case events.ToolStarted():
            return [f"> {event.summary}"]
        case events.ToolEnded(is_error=True):
            # Pi ends a validation error with the arguments, whose last line is a brace.
            cause = event.preview.partition("\n\nReceived arguments:\n")[0]
            return [f"  tool error: {cause.strip().rpartition(chr(10))[2].strip()}"]
        case events.Retrying():
            return [f"retry {event.attempt} in {event.delay:g} s after: {event.error}"]
        case events.Checked():
            last_lines = event.preview.strip().splitlines()[-_PREVIEW_LINES:]
            verdict = f"verify {'passed' if event.passed else 'failed'} in {event.seconds:.1f} s"
            return [verdict, *(f"  {line}" for line in last_lines)]
        case events.Diagnostic():
            return [f"note: {event.text}"]
        case events.Missed():
            return [f"({sum(event.counts.values())} events not shown)"]
    return []


class Chronicle:
    """A child's events as one running text, with the model's words as they come."""

    def __init__(self) -> None:
        self._in_mid_line = self._streamed = False

    def tell(self, event: events.Event) -> str:
        """What to print for `event`, safe for a terminal."""
        if isinstance(event, events.TextDelta):
            if event.text:
                self._in_mid_line, self._streamed = not event.text.endswith("\n"), True
            return printable(event.text)
        lines = self._lines(event)
        return self.end_line() + printable("\n".join(lines) + "\n") if lines else ""

    def end_line(self) -> str:
        was_in_mid_line, self._in_mid_line = self._in_mid_line, False
        return "\n" * was_in_mid_line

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
                was_streamed, self._streamed = self._streamed, False
                return [event.text] if event.text and not was_streamed else []
        return remarks(event)
