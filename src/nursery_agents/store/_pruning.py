"""Deleting records, apart from those that somebody still needs. All of this may block."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Final

import attrs

from .._values.lifecycle import State
from ._batches import BatchChild, Run, program_of, read_children, read_launches, read_runs
from ._database import StoreError, encode
from ._reader import Reader, Row
from ._status import ChildStatus

_DELETIONS_PER_TRANSACTION: Final = 100  # Running supervisors wait for each one.


@attrs.frozen
class Pruning:
    """Children by their ids.

    Attributes:
        batches: How many of the doomed are in each batch.
        unfinished: How many records of each unfinished batch are spared.
        related: How many others are spared, since the same programs' budgets count them.
        unread: The detached children that are spared, since nobody has read their results.
    """

    doomed: list[str] = attrs.field(factory=list)
    batches: Counter[str] = attrs.field(factory=Counter)
    unfinished: dict[str, int] = attrs.field(factory=dict)
    related: int = 0
    unread: list[str] = attrs.field(factory=list)

    def doom(self, status: ChildStatus) -> None:
        self.doomed.append(status.id)
        if status.batch is not None:
            self.batches[status.batch] += 1


def plan_pruning(reader: Reader, before: float, batch: str | None, everything: bool) -> Pruning:
    """Raises `StoreError` if there is no such `batch`."""
    rows = reader.rows(None)
    if batch is not None:
        rows = _rows_of_batch(rows, batch)
        if not rows:
            raise StoreError(f"no batch {batch!r} in the store {reader.path}")
    query = "SELECT id FROM children WHERE last_event_at <= ?"
    old_ids = {child for (child,) in reader.execute(query, [before])}
    old = [row for row in rows if row.status.state.is_terminal and row.status.id in old_ids]
    pruning = Pruning()
    if everything or batch is not None:
        for row in old:
            pruning.doom(row.status)
        return pruning
    runs, children = read_runs(reader), read_children(reader, None)
    unfinished = _unfinished_batches(runs, children)
    owners = {child.owner for child in children if child.status.batch in unfinished}
    needed = program_of(runs, unfinished, owners)
    read = {child for (child,) in reader.execute("SELECT child FROM read_results")}
    spared = Counter[str]()
    for owner, status in old:
        has_news = status.detached and status.state not in (State.ORPHANED, State.CANCELLED)
        if owner in needed:
            spared[status.batch if status.batch in unfinished else ""] += 1
        elif has_news and status.id not in read:
            pruning.unread.append(status.id)
        else:
            pruning.doom(status)
    related = spared.pop("", 0)
    return attrs.evolve(pruning, unfinished=dict(spared), related=related)


def _rows_of_batch(rows: Sequence[Row], batch: str) -> list[Row]:
    chosen: dict[str | None, Row] = {}
    for row in rows:
        if row.status.batch == batch or (row.status.depth and row.status.parent in chosen):
            chosen[row.status.id] = row
    return [*chosen.values()]


def _unfinished_batches(runs: Sequence[Run], children: Collection[BatchChild]) -> set[str]:
    """The last supervisor of a batch decides. Schema 1 has no runs, so there its children do."""
    last_owners = {run.batch: run.owner for run in runs}
    states: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        if run.owner == last_owners[run.batch]:
            # A resume takes up what the maps before it left.
            states[run.batch] = [run.state] if run.resumes else [*states[run.batch], run.state]
    unfinished = {batch for batch, each in states.items() if set(each) != {"finished"}}
    replaced = {child.status.replaces for child in children}
    for child in children:
        batch, is_done = child.status.batch, child.is_verdict or child.status.id in replaced
        if batch is not None and batch not in last_owners and not is_done:
            unfinished.add(batch)
    return unfinished


def delete(reader: Reader, doomed: Sequence[str]) -> None:
    """Call this outside a transaction."""
    for start in range(0, len(doomed), _DELETIONS_PER_TRANSACTION):
        chunk = doomed[start : start + _DELETIONS_PER_TRANSACTION]
        reader.execute(f"DELETE FROM children WHERE id IN ({','.join('?' * len(chunk))})", chunk)
        reader.give_space_back()
    runs = read_runs(reader)
    open_runs = (run for run in runs if run.state == "open")
    in_use = {run.batch for run in open_runs if reader.sockets.is_alive(run.owner)}
    in_use |= {row.status.batch or "" for row in reader.rows(None)}
    for batch in {*(run.batch for run in runs), *read_launches(reader)} - in_use:
        for table in ("runs", "launches"):
            reader.execute(f"DELETE FROM {table} WHERE batch = ?", [encode(batch)])
    reader.give_space_back()
    reader.sockets.sweep()
