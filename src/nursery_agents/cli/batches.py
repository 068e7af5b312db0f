"""The `batches` command, which lists the batches in the store."""

from pathlib import Path

import trio

from ..store import Store
from ..store._batch_summaries import BatchSummary, read_summaries
from .exits import OK, checking_arguments
from .terminal import Terminal
from .text import columns, describe_age, describe_cost, describe_rows, json_line


def batches(*, json: bool = False, store: Path | None = None, terminal: Terminal) -> int:
    """List the batches in the store, with their progress and spend. The latest comes last.

    Args:
        json: Print a JSON array.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        records = Store(store)
        summaries = trio.run(records._read, read_summaries)
    if json:
        terminal.emit(json_line(summaries))
    elif summaries:
        heading = ("BATCH", "STATE", "AGO", "COST", "TOKENS", "ROWS")
        terminal.emit(columns([heading, *map(_row, summaries)]))
    else:
        terminal.say(f"no batches in {records.path}")
    return OK


def _row(batch: BatchSummary) -> tuple[str, ...]:
    age = "" if batch.last_event_at is None else describe_age(batch.last_event_at)
    spend = (describe_cost(batch.usage), f"{batch.usage.total_tokens:,}")
    return (batch.name, batch.state, age, *spend, describe_rows(batch))
