"""The `prune` command, which deletes old records from the store."""

from functools import partial
from pathlib import Path

import trio

from ..store import Store
from .exits import OK, UsageError, checking_arguments
from .flag_values import parse_duration
from .terminal import Terminal
from .text import printable


def prune(
    *,
    older_than: str = "0s",
    batch: str | None = None,
    all: bool = False,
    dry_run: bool = False,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Delete the records of ended and orphaned children. Saved sessions and branches stay.

    Unfinished batches are spared, and so are detached children whose results nobody has read.

    Args:
        older_than: Only those whose last event is older than this, such as 7d, 12h or 30m.
        batch: Only those of the batch with this whole name, even if it is unfinished.
        all: Spare nothing that has ended.
        dry_run: Say what would be deleted, and delete nothing.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    seconds = _parse_age(older_than)
    if batch is not None and all:
        raise UsageError("give --batch or --all, not both")
    with checking_arguments():
        pruning = trio.run(partial(Store(store)._prune, seconds, batch, all, dry_run=dry_run))
    lines = [f"{'would remove' if dry_run else 'removed'} {len(pruning.to_delete)} record(s)"]
    if dry_run:
        lines += [f"  {count} of the batch {name}" for name, count in pruning.batches.items()]
    for name, count in pruning.unfinished.items():
        lines.append(f"spared {count} of the unfinished batch {name}")
    if pruning.related:
        lines.append(f"spared {pruning.related} more that count against those batches' budgets")
    lines += [
        f"spared the detached child {child}, whose result is unread" for child in pruning.unread
    ]
    if pruning.unfinished or pruning.related or pruning.unread:
        lines.append("To delete those too, give --batch NAME or --all.")
    terminal.emit(printable("".join(f"{line}\n" for line in lines)))
    return OK


def _parse_age(text: str) -> float:
    """Return the seconds in `--older-than`.

    A bare number is refused, since 7 meant as days and read as seconds would delete nearly all.
    """
    seconds = parse_duration(text)
    if seconds is None:
        raise UsageError("--older-than takes a number and a unit, such as 7d, 12h, 30m or 90s")
    return seconds
