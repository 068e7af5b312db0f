"""The `cancel` command, which cancels a child or a batch of any process."""

from functools import partial
from pathlib import Path

import trio

from .. import State
from ..store import Store
from ..store._batch_cancelling import cancel_batch
from ..store._batch_rows import find_batch_name
from ..store._batch_summaries import read_summaries
from .exits import FAILED, OK, UsageError, checking_arguments
from .terminal import Terminal
from .text import describe_rows, printable


def cancel(
    child: str | None = None,
    /,
    *,
    batch: str | None = None,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Have its supervisor cancel a child or a batch, wait for the teardown, and print the end.

    Args:
        child: Its id or the start of that, its key, or its session's id.
        batch: Stop this batch as Ctrl-C would, or look for the child only there.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        records = Store(store)
        if child is None:
            if batch is None:
                raise UsageError("give a child, or --batch NAME")
            terminal.emit(printable(trio.run(_cancel_batch, records, batch)) + "\n")
            return OK
        found = trio.run(records._find, child, batch).status
        ended = trio.run(records.cancel, found.id)
    if ended.state is State.CANCELLED:
        terminal.emit(f"{ended.id} {ended.state}\n")
    else:
        terminal.emit(f"{ended.id} has ended as {ended.state}\n")
    return FAILED if ended.state is State.ORPHANED else OK


async def _cancel_batch(store: Store, name: str) -> str:
    """Stop a batch, and return a line on how it has ended."""
    batch = await store._read(partial(find_batch_name, name=name))
    was_running = await cancel_batch(store.path, batch)
    [summary] = await store._read(partial(read_summaries, only=batch))
    return f"{batch} {'cancelled' if was_running else 'is not running'}: {describe_rows(summary)}"
