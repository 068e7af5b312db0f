"""What a group has spent in all its runs, with what has been pruned. Everything here may block."""

from collections.abc import Collection
from typing import Final

import attrs

from .._values.usage import Usage
from ._batches import IN_BATCH, batch_field
from ._database import encode
from ._decoding import decode_usage
from ._reader import Reader
from ._status import ChildStatus

_PARTS: Final = tuple(attrs.fields_dict(Usage))
_SUMS: Final = ", ".join(f"sum(json_extract(status, '$.usage.{part}'))" for part in _PARTS)
_IS_SUBAGENT: Final = "coalesce(json_extract(status, '$.depth'), 0)"


def read_group_usage(reader: Reader, name: str) -> Usage:
    """Return what the children of the batch `name` have used, with their subagents."""
    of_batch = f"FROM children WHERE {IN_BATCH}"
    query = f"SELECT {_SUMS} {of_batch} AND NOT {_IS_SUBAGENT}"
    sums = reader.execute(query, [batch_field(name)]).fetchone()
    total = Usage(**{part: each or 0 for part, each in zip(_PARTS, sums, strict=True)})
    query = f"SELECT owner, status {of_batch} AND {_IS_SUBAGENT}"
    for row in reader.execute(query, [batch_field(name)]).fetchall():
        total += _usage_to_count(reader, reader.make_row(*row).status)
    return total + (_read_pruned_usage(reader, name) or Usage())


def keep_usage_when_pruned(reader: Reader, name: str) -> None:
    """Have pruning keep the total of the batch `name`, so that pruning never refills a budget."""
    query = "INSERT OR IGNORE INTO pruned_usage VALUES (?, ?)"
    reader.execute(query, [encode(name), encode(Usage())])


def note_pruned(reader: Reader, child_ids: Collection[str]) -> None:
    """Add to the kept totals what these children used. Delete them in the same transaction."""
    if reader.execute("SELECT 1 FROM pruned_usage").fetchone() is None:
        return
    for status in filter(None, map(reader.status, child_ids)):
        total = _read_pruned_usage(reader, status.batch)
        if total is not None:
            row = [encode(status.batch), encode(total + _usage_to_count(reader, status))]
            reader.execute("REPLACE INTO pruned_usage VALUES (?, ?)", row)


def _read_pruned_usage(reader: Reader, name: str | None) -> Usage | None:
    query = "SELECT usage FROM pruned_usage WHERE batch = ?"
    row = reader.execute(query, [encode(name)]).fetchone()
    return None if row is None else reader.decode(row[0], decode_usage)


def _usage_to_count(reader: Reader, child: ChildStatus) -> Usage:
    """Return a child's usage, or nothing if an ancestor in the same batch includes that usage."""
    above: ChildStatus | None = child
    while above is not None and above.depth and above.parent is not None:
        above = reader.status(above.parent)
        if above is not None and above.batch == child.batch:
            return Usage()
    return child.usage
