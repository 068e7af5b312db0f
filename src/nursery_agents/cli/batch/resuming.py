"""What the `batch` command reads from its store before it runs anything, and notes there."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...batch._earlier import Earlier, find_batch, new_batch
from ...batch._old_output import is_dispensable
from ...batch._outlook import Outlook
from ...batch._output import Csv, JsonLines
from ...store import Store
from ...store._batches import write_launch
from ...store._database import locate
from ...store._reader import Reader, open_reader
from ...store._spill import store_spill
from ..terminal import UsageError
from .destination import OldOutput, has_contents, spill_file
from .plan import Plan

_T = TypeVar("_T")


def read(store: Store, query: Callable[[Reader], _T]) -> _T:
    with open_reader(store.path) as reader:
        return query(reader)


def store_spilled_results(store: Store, output: Path | None) -> None:
    """Raises `StoreError` if the store still takes none of them."""
    if output is not None and spill_file(output).exists():
        store_spill(spill_file(output), locate(store.path))


def look_back(store: Store, plan: Plan, family: str, name: str | None, *, resume: bool) -> Earlier:
    if name is not None and not name.strip():
        raise UsageError("--name is empty")
    if not resume and name is None:
        return new_batch(family)
    earlier = read(store, partial(find_batch, tasks=plan.tasks, family=family, name=name))
    if earlier.exists and not resume:
        raise UsageError(f"the batch {name!r} exists. Go on with --resume, or give another --name")
    return earlier


def examine_output(
    store: Store, output: Path | None, layout: Csv | JsonLines, plan: Plan, outlook: Outlook
) -> OldOutput | None:
    if output is None or not has_contents(output):
        return None
    status = output.stat()
    is_plain = read(store, partial(is_dispensable, output, layout, plan.rows))
    return OldOutput(status, is_plain, len(outlook.finished))


async def note_launch(store: Store, batch: str, family: str, bases: Mapping[str, str]) -> None:
    launch = {"family": family, "bases": dict(bases)}
    await store._write(partial(write_launch, batch=batch, launch=launch))
