"""What `batch` reads from its store before it runs anything, and writes there for a resume."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...batch._forecast import ResumeForecast
from ...batch._history import BatchHistory, find_batch, new_batch
from ...batch._old_output import is_safe_to_overwrite
from ...batch._output import Csv, JsonLines
from ...store import Store
from ...store._batches import write_launch
from ...store._files import locate
from ...store._reader import Reader, open_reader
from ...store._spill import store_spill
from ..collector import without_collector
from ..exits import UsageError
from .destination import OldOutput, has_contents, spill_file
from .flags import SupervisorFlags
from .plan import Plan

_T = TypeVar("_T")


def read(store: Store, query: Callable[[Reader], _T]) -> _T:
    """Return the answer to a query of the store. This blocks."""
    with without_collector(), open_reader(store.path) as reader:
        return query(reader)


def store_spilled_results(store: Store, output: Path | None) -> None:
    """Store the results that an earlier run could not store, and left in a file beside the output.

    Raises `StoreError` if the store still refuses the results.
    """
    if output is not None and has_contents(spill_file(output)):
        store_spill(spill_file(output), locate(store.path))


def read_history(
    store: Store, plan: Plan, prefix: str, name: str | None, *, resume: bool
) -> BatchHistory:
    """Return what earlier runs of this batch did, which is nothing for a new batch."""
    if name is not None and not name.strip():
        raise UsageError("--name is empty")
    if not resume and name is None:
        return new_batch(prefix)
    history = read(store, lambda reader: find_batch(reader, plan.tasks, prefix, name))
    if history.exists and not resume:
        raise UsageError(f"the batch {name!r} exists. Go on with --resume, or give another --name")
    return history


def examine_output(
    store: Store, output: Path | None, layout: Csv | JsonLines, plan: Plan, forecast: ResumeForecast
) -> OldOutput | None:
    """Describe the output that an earlier run left, if there is any."""
    if output is None or not has_contents(output):
        return None
    status = output.stat()
    rows = plan.rows_in_output(forecast)
    can_be_rebuilt = read(store, partial(is_safe_to_overwrite, output, layout, rows))
    return OldOutput(status, can_be_rebuilt, len(forecast.finished))


async def record_launch(
    store: Store,
    batch: str,
    prefix: str,
    plan: Plan,
    forecast: ResumeForecast,
    flags: SupervisorFlags,
) -> None:
    """Store what a resume, and the commands that work on the batch later, need of this launch."""
    launch = {
        "family": prefix,
        "bases": plan.checkouts.bases,
        "rows": len(plan.tasks),
        "unused": forecast.unused,
        "flags": flags.to_json(),
    }
    await store._write(partial(write_launch, batch=batch, launch=launch))
