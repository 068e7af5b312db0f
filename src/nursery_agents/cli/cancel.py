"""`nursery-agents cancel`"""

from functools import partial
from pathlib import Path

from .. import State
from ..store import Store
from .terminal import FAILED, OK, emit, run_command


def cancel(child: str, /, *, store: Path | None = None) -> int:
    """Have a child's supervisor cancel it, wait for its teardown, and print how it ended.

    Args:
        child: Its id or the start of that, or its session's id.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    ended = run_command(partial(Store(store).cancel, child))
    emit(f"{ended.id} {'' if ended.state is State.CANCELLED else 'has ended as '}{ended.state}\n")
    return FAILED if ended.state is State.ORPHANED else OK
