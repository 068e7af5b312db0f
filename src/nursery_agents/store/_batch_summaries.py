"""The progress and the spend of each batch in a store. Everything here may block."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import attrs

from .._values.lifecycle import FAILED_STATES, State
from .._values.usage import Usage
from ._batch_rows import BatchRow, group_into_rows, read_batch_names
from ._batches import BatchChild, read_children, read_launches, read_runs
from ._group_budgets import read_pruned_usage
from ._pruning import unfinished_batches
from ._reader import Reader
from ._status import total_usage


@attrs.frozen(kw_only=True)
class BatchSummary:
    """How far a batch has come. The five counts add up to `rows`.

    Attributes:
        state: "stopped" if nothing is running and a resume has work to do.
        rows: The rows of the input. For a `map`, only the tasks that were taken from its input.
        live: The rows with a child that is queued or at work.
        interrupted: The rows that were cancelled or orphaned.
        usage: What all children have used, including those that were replaced. For a group that
            has had a budget, that includes the pruned children too.
        last_event_at: In seconds since the epoch. None if the batch has no child.
    """

    name: str
    state: Literal["running", "stopped", "finished"]
    rows: int
    completed: int
    failed: int
    live: int
    interrupted: int
    not_started: int
    usage: Usage
    last_event_at: float | None


def read_summaries(reader: Reader, only: str | None = None) -> list[BatchSummary]:
    """Sum up every batch, with the latest last, or only the batch with this whole name."""
    children = read_children(reader, only)
    by_batch = defaultdict(list)
    for child in children:
        by_batch[child.status.batch].append(child)
    runs = read_runs(reader)
    open_runs = (run for run in runs if run.state == "open")
    running = {run.batch for run in open_runs if reader.sockets.is_alive(run.owner)}
    unfinished = unfinished_batches(runs, children)
    launches = read_launches(reader)
    summaries = []
    for name in reversed(read_batch_names(reader) if only is None else [only]):
        summary = _sum_up(reader, name, by_batch[name], launches.get(name, {}))
        if summary.live or name in running:
            summary = attrs.evolve(summary, state="running")
        elif summary.not_started or summary.interrupted or name in unfinished:
            summary = attrs.evolve(summary, state="stopped")
        summaries.append(summary)
    return summaries


def _sum_up(
    reader: Reader, name: str, children: Sequence[BatchChild], launch: dict[str, Any]
) -> BatchSummary:
    rows = group_into_rows(children, set(launch.get("unused", ())))
    counts = Counter(_classify(row) for row in rows if row.live or not row.is_dropped)
    total = max(launch.get("rows", 0), counts.total())
    statuses = [child.status for child in children]
    return BatchSummary(
        name=name,
        state="finished",
        rows=total,
        completed=counts["completed"],
        failed=counts["failed"],
        live=counts["live"],
        interrupted=counts["interrupted"],
        not_started=total - counts.total(),
        usage=total_usage(statuses, reader.status) + read_pruned_usage(reader, name),
        last_event_at=max((status.last_event_at for status in statuses), default=None),
    )


def _classify(row: BatchRow) -> str:
    state = row.current.status.state
    if row.live is not None:
        return "live"
    if state is State.COMPLETED:
        return "completed"
    return "failed" if state in FAILED_STATES else "interrupted"
