"""One child's progress, for a person to read."""

from typing import Final

import trio
from rich.text import Text

from .. import Child, State, events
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
                return [f"running (pid {child.pid})"]
            case events.MessageEnded(role="assistant"):
                # Held back until a tool call shows that it is not the answer.
                self._remark = event.text.strip()
            case events.ToolStarted():
                remark, self._remark = self._remark, ""
                call = child.tool_calls.get(event.call_id)
                return [*filter(None, [remark]), f"> {call.summary if call else event.name}"]
            case events.ToolEnded(is_error=True):
                return [f"  tool error: {event.preview.strip().rpartition(chr(10))[2]}"]
            case events.Retrying():
                return [f"retry {event.attempt} in {event.delay:g} s after: {event.error}"]
            case events.Diagnostic():
                return [f"note: {event.text}"]
            case events.Missed():
                return [f"({sum(event.counts.values())} events not shown)"]
        return []
