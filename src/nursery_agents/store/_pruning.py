"""Deleting the records that nobody needs any more. Everything here may block."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Final, Self

import attrs

from .._values.lifecycle import State
from ._batch_rows import find_batch_name
from ._batches import BatchChild, Run, program_of, read_children, read_launches, read_runs
from ._encoding import encode
from ._files import delete_sessions, session_files
from ._group_budgets import note_pruned
from ._reader import Reader, Row
from ._status import ChildStatus, batch_with_subagents

_DELETIONS_PER_TRANSACTION: Final = 100  # Running supervisors wait for each transaction.


@attrs.frozen
class Pruning:
    """A plan of which children's records to delete, and which to spare.

    Attributes:
        to_delete: The ids of the children to delete.
        batches: How many of the children to delete are in each batch.
        unfinished: How many records of each unfinished batch are spared.
        related: How many other records are spared, since those batches' budgets count them.
        unread: The ids of the detached children that are spared, since their results are unread.
    """

    to_delete: list[str]
    batches: Counter[str]
    unfinished: dict[str, int] = attrs.field(factory=dict)
    related: int = 0
    unread: list[str] = attrs.field(factory=list)

    @classmethod
    def deleting(cls, children: Collection[ChildStatus]) -> Self:
        """Return a plan that deletes `children` and spares nothing."""
        batches = Counter(child.batch for child in children if child.batch is not None)
        return cls([child.id for child in children], batches)


def plan_pruning(reader: Reader, before: float, batch: str | None, everything: bool) -> Pruning:
    """Choose among the children that ended by `before`. An unknown batch raises `StoreError`."""
    rows = reader.all_rows()
    if batch is not None:
        # The start of a name is refused, since even an unfinished batch is deleted for good.
        name = find_batch_name(reader, batch, exactly=True)
        ids = {child.id for child in batch_with_subagents((row.status for row in rows), name)}
        rows = [row for row in rows if row.status.id in ids]
    query = "SELECT id FROM children WHERE last_event_at <= ?"
    old_ids = {child for (child,) in reader.execute(query, [before])}
    old = [row for row in rows if row.status.state.is_terminal and row.status.id in old_ids]
    if everything or batch is not None:
        return Pruning.deleting([row.status for row in old])
    return _spare_what_is_needed(reader, old)


def _spare_what_is_needed(reader: Reader, old: Sequence[Row]) -> Pruning:
    """Plan to delete `old`, apart from what a resume needs and the unread detached results."""
    runs = read_runs(reader)
    children = read_children(reader, None)
    unfinished = unfinished_batches(runs, children)
    owners = {child.owner for child in children if child.status.batch in unfinished}
    needed = program_of(runs, unfinished, owners)
    read = {child for (child,) in reader.execute("SELECT child FROM read_results")}
    spared = Counter[str]()
    related = 0
    unread = []
    to_delete = []
    for owner, status in old:
        is_worth_reading = status.detached and status.state not in (State.ORPHANED, State.CANCELLED)
        if owner in needed and status.batch in unfinished:
            spared[status.batch] += 1
        elif owner in needed:
            related += 1
        elif is_worth_reading and status.id not in read:
            unread.append(status.id)
        else:
            to_delete.append(status)
    pruning = Pruning.deleting(to_delete)
    return attrs.evolve(pruning, unfinished=dict(spared), related=related, unread=unread)


def unfinished_batches(runs: Sequence[Run], children: Collection[BatchChild]) -> set[str]:
    """Return the names of the batches that have work left for a resume.

    The runs of a batch's last supervisor decide. Schema 1 has no runs, so there the children
    decide.
    """
    last_owners = {run.batch: run.owner for run in runs}
    states: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        if run.owner == last_owners[run.batch]:
            # A resume takes up what the maps before it left.
            states[run.batch] = [run.state] if run.resumes else [*states[run.batch], run.state]
    unfinished = {batch for batch, each in states.items() if set(each) != {"finished"}}
    replaced = {child.status.replaces for child in children}
    for child in children:
        batch = child.status.batch
        is_done = child.is_verdict or child.status.id in replaced
        if batch is not None and batch not in last_owners and not is_done:
            unfinished.add(batch)
    return unfinished


def delete(reader: Reader, child_ids: Sequence[str]) -> None:
    """Delete the children, their conversations, and the batches that are left empty.

    Call this outside a transaction.
    """
    sessions = session_files(reader.path)  # A child that starts later is not in this list.
    for start in range(0, len(child_ids), _DELETIONS_PER_TRANSACTION):
        chunk = child_ids[start : start + _DELETIONS_PER_TRANSACTION]
        with reader.writing():
            note_pruned(reader, chunk)
            marks = ",".join("?" * len(chunk))
            reader.execute(f"DELETE FROM children WHERE id IN ({marks})", chunk)
        reader.reclaim_space()
    runs = read_runs(reader)
    open_runs = (run for run in runs if run.state == "open")
    in_use = {run.batch for run in open_runs if reader.sockets.is_alive(run.owner)}
    statuses = [row.status for row in reader.all_rows()]
    in_use |= {status.batch or "" for status in statuses}
    delete_sessions(sessions, {status.id for status in statuses})
    for batch in {*(run.batch for run in runs), *read_launches(reader)} - in_use:
        for table in ("runs", "launches"):
            reader.execute(f"DELETE FROM {table} WHERE batch = ?", [encode(batch)])
    reader.reclaim_space()
    reader.sockets.sweep()
