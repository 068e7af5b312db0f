"""The `steer` command, which sends a message to a child of any process."""

from pathlib import Path

import trio

from ..store import Store
from .exits import OK, checking_arguments
from .terminal import Terminal


def steer(
    child: str,
    text: str,
    /,
    *,
    follow_up: bool = False,
    batch: str | None = None,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Give a child a message before its next model call. Waits until the child runs.

    An agent other than Pi gets the message when its turn ends.

    Args:
        child: Its id or the start of that, its key, or its session's id.
        text: The message.
        follow_up: Give it only when the agent would otherwise stop.
        batch: Look for the child only in this batch.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        records = Store(store)
        found = trio.run(records._find, child, batch).status
        trio.run(records.follow_up if follow_up else records.steer, found.id, text)
    return OK
