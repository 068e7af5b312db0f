"""The `cancel` command, which cancels a child of any process."""

from pathlib import Path

import trio

from .. import State
from ..store import Store
from .exits import FAILED, OK, checking_arguments
from .terminal import Terminal


def cancel(child: str, /, *, store: Path | None = None, terminal: Terminal) -> int:
    """Have a child's supervisor cancel it, wait for its teardown, and print how it ended.

    Args:
        child: Its id or the start of that, or its session's id.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        ended = trio.run(Store(store).cancel, child)
    if ended.state is State.CANCELLED:
        terminal.emit(f"{ended.id} {ended.state}\n")
    else:
        terminal.emit(f"{ended.id} has ended as {ended.state}\n")
    return FAILED if ended.state is State.ORPHANED else OK
