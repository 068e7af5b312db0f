"""What `run` and `revise` show of their child while the child works."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from rich.text import Text

from .. import Child, State
from .._values import events
from .event_text import PREVIEW_LINES, common_lines
from .terminal import Terminal
from .text import printable


class ChildProgress:
    """A printer of one line for each of a child's steps, with a `view` for a live display."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        # A copy of the child's status and preview, since the display reads from its own thread.
        self._latest: tuple[str, str] | None = None
        # The model's last message, which is printed once a tool call shows that it is no answer.
        self._held_message = ""
        self._last_wait = ""

    def view(self) -> Text:
        """Return the child's status, below the last lines of the text that it is writing."""
        if self._latest is None:
            return Text()
        status, preview = self._latest
        tail = preview.splitlines()[-PREVIEW_LINES:] if status == "writing" else []
        return Text(printable("\n".join([*tail, f"[{status}]"])), style="dim")

    async def follow(self, child: Child) -> None:
        """Print the child's steps until the child has ended."""
        async with child.events() as stream:
            async for event in stream:
                self._latest = (child.status, child.preview)
                for line in self._lines(child, event):
                    # A full pipe or a paused terminal must not stop the timeouts.
                    await trio.to_thread.run_sync(self._terminal.say, line)

    def _lines(self, child: Child, event: events.Event) -> list[str]:
        match event:
            case events.StateChanged(state=State.RUNNING):
                return [f"running (pid {child.pid})", f"its id is {child.id}"]
            case events.Activity(name="waiting_for_provider") if child.status.startswith("waiting"):
                is_news = child.status != self._last_wait
                self._last_wait = child.status
                return [child.status] if is_news else []
            case events.MessageEnded(role="assistant"):
                self._held_message = event.text.strip()
            case events.ToolStarted() if self._held_message:
                message = self._held_message
                self._held_message = ""
                return [message, *common_lines(event)]
        return common_lines(event)


@contextmanager
def showing_progress(terminal: Terminal, *, quiet: bool) -> Iterator[ChildProgress | None]:
    """Open a block in which a child's progress is drawn on stderr. With `quiet`, yield None."""
    if quiet:
        yield None
        return
    progress = ChildProgress(terminal)
    with terminal.live_view(terminal.stderr_console(), progress.view):
        yield progress
