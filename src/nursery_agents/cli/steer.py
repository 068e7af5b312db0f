"""`nursery-agents steer`"""

from functools import partial
from pathlib import Path

from ..store import Store
from .terminal import OK, run_command


def steer(child: str, text: str, /, *, follow_up: bool = False, store: Path | None = None) -> int:
    """Give a child a message before its next model call. Waits until the child runs.

    Args:
        child: Its id or the start of that, or its session's id.
        text: The message.
        follow_up: Give it only when the agent would otherwise stop.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    run_command(partial(Store.follow_up if follow_up else Store.steer, Store(store), child, text))
    return OK
