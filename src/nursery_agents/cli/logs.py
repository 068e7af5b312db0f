"""The `logs` command, which prints a child's stored events."""

from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from .._values.harness import is_pi
from ..store import Store
from .event_text import LogFormatter
from .exits import OK, checking_arguments
from .terminal import Terminal
from .text import json_line


def logs(
    child: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    json: bool = False,
    batch: str | None = None,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Print what a child was told, said and did.

    Args:
        child: Its id or the start of that, its key, or its session's id.
        follow: Go on until it has ended.
        json: Print each event as a line of JSON.
        batch: Look for the child only in this batch.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        records = Store(store)
        found = trio.run(records._find, child, batch).status
        if not json and not is_pi(found.harness):
            terminal.emit(f"harness: {found.harness}\n")
        trio.run(_print_log, terminal, records, found.id, follow, json)
    return OK


async def _print_log(
    terminal: Terminal, store: Store, child: str, follow: bool, as_json: bool
) -> None:
    formatter = LogFormatter()
    async with store.log(child, follow=follow) as log:
        async for event in log:
            text = json_line(event) if as_json else formatter.format(event)
            if text:
                await trio.to_thread.run_sync(terminal.emit, text, abandon_on_cancel=True)
    terminal.emit(formatter.end_line())
