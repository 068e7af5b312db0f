"""Showing the subagents on Pi's status line and above its editor."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Final

import trio

from ... import Child, EventStream, State, Supervisor
from ..._delegation.subagent_registry import label_of
from ..._util.scopes import open_transparent_nursery
from ..._util.text import one_line
from ..._values.usage import Usage
from ..text import describe_cost, printable
from ..tree import as_tree
from .connection import Connection
from .entries import SessionEntries

_FRAME_SECONDS: Final = 0.2
_LINES: Final = 8  # Pi shows at most ten lines of a widget.
_STATUS_CHARS: Final = 40


async def keep_showing(
    supervisor: Supervisor, events: EventStream, entries: SessionEntries, connection: Connection
) -> None:
    """Send Pi a new view after each change, until the supervisor's block has ended."""
    has_changed = trio.Event()

    async def draw() -> None:
        nonlocal has_changed
        while True:
            await has_changed.wait()
            has_changed = trio.Event()
            live = supervisor.children
            status = _status_line(live, entries.ended, supervisor.usage)
            await connection.post("view", status=status, lines=_tree_lines(live)).wait()
            await trio.sleep(_FRAME_SECONDS)

    async with open_transparent_nursery() as nursery, events:
        nursery.start_soon(draw)
        async for _ in events:
            has_changed.set()
        nursery.cancel_scope.cancel()


def _status_line(live: Sequence[Child[Any]], ended: Counter[State], usage: Usage) -> str:
    queued = len([child for child in live if child.state is State.QUEUED])
    counts = {State.RUNNING: len(live) - queued, State.QUEUED: queued, **ended}
    parts = [f"{count} {state.replace('_', ' ')}" for state, count in counts.items() if count]
    return f"subagents: {', '.join(parts)} · {describe_cost(usage)}" if parts else ""


def _tree_lines(live: Sequence[Child[Any]]) -> list[str]:
    tree = as_tree(sorted(live, key=lambda child: child.state is State.QUEUED))
    shown = tree if len(tree) <= _LINES + 1 else tree[:_LINES]
    lines = []
    for indent, child in shown:
        doing = one_line(child.status, _STATUS_CHARS)
        lines.append(printable(f"{child.id[:6]} {indent}{label_of(child.task)} · {doing}"))
    return lines if shown is tree else [*lines, f"and {len(tree) - _LINES} more"]
