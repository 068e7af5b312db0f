"""`nursery-agents prune`"""

import re
from functools import partial
from pathlib import Path
from typing import Final

from ..store import Store
from .terminal import OK, SECONDS_IN, UsageError, emit, printable, run_command

_AGE: Final = re.compile(r"(\d+(?:\.\d+)?) ?([dhms])")


def prune(
    *,
    older_than: str = "0s",
    batch: str | None = None,
    all: bool = False,
    dry_run: bool = False,
    store: Path | None = None,
) -> int:
    """Delete the records of ended and orphaned children. Their sessions and branches stay.

    Unfinished batches are spared, and so are detached children whose results nobody has read.

    Args:
        older_than: Only those whose last event is older than this, such as 7d, 12h or 30m.
        batch: Only those of the batch with this name, even if it is unfinished.
        all: Spare nothing that has ended.
        dry_run: Say what would be deleted, and delete nothing.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if (age := _AGE.fullmatch(older_than.strip().lower())) is None:
        raise UsageError("--older-than takes a number and a unit, such as 7d, 12h, 30m or 90s")
    if batch is not None and all:
        raise UsageError("give --batch or --all, not both")
    seconds = float(age[1]) * SECONDS_IN[age[2]]
    pruning = run_command(partial(Store(store)._prune, seconds, batch, all, dry_run=dry_run))
    lines = [f"{'would remove' if dry_run else 'removed'} {len(pruning.doomed)} record(s)"]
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
    emit(printable("".join(f"{line}\n" for line in lines)))
    return OK
