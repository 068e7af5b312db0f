"""A group's budget, and what all its runs have spent, pruned or not. Everything here may block."""

from collections.abc import Collection
from typing import Final

import attrs

from .._values.policies import Budget
from .._values.usage import Usage
from ._batches import IN_BATCH, batch_field
from ._decoding import decode_budget, decode_usage
from ._encoding import encode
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
    return total + read_pruned_usage(reader, name)


def read_group_budget(reader: Reader, name: str) -> Budget | None:
    """Return the budget with which the group was last opened."""
    query = "SELECT budget FROM group_budgets WHERE batch = ? AND budget != 'null'"
    row = reader.execute(query, [encode(name)]).fetchone()
    return None if row is None else reader.decode(row[0], decode_budget)


def write_group_budget(reader: Reader, name: str, budget: Budget | None) -> None:
    """Store a group's budget. Once a group has had a budget, pruning keeps the group's total."""
    if budget is not None:
        query = "INSERT OR IGNORE INTO group_budgets VALUES (?, 'null', ?)"
        reader.execute(query, [encode(name), encode(Usage())])
    query = "UPDATE group_budgets SET budget = ? WHERE batch = ?"
    reader.execute(query, [encode(budget), encode(name)])


def read_pruned_usage(reader: Reader, name: str | None) -> Usage:
    query = "SELECT pruned_usage FROM group_budgets WHERE batch = ?"
    row = reader.execute(query, [encode(name)]).fetchone()
    return Usage() if row is None else reader.decode(row[0], decode_usage)


def note_pruned(reader: Reader, child_ids: Collection[str]) -> None:
    """Add to the kept totals what these children used. Delete them in the same transaction."""
    if reader.execute("SELECT 1 FROM group_budgets").fetchone() is None:
        return
    query = "UPDATE group_budgets SET pruned_usage = ? WHERE batch = ?"
    for status in filter(None, map(reader.status, child_ids)):
        total = read_pruned_usage(reader, status.batch) + _usage_to_count(reader, status)
        reader.execute(query, [encode(total), encode(status.batch)])


def _usage_to_count(reader: Reader, child: ChildStatus) -> Usage:
    """Return a child's usage, or nothing if an ancestor in the same batch includes that usage."""
    above: ChildStatus | None = child
    while above is not None and above.depth and above.parent is not None:
        above = reader.status(above.parent)
        if above is not None and above.batch == child.batch:
            return Usage()
    return child.usage
