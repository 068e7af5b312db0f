"""The `report` command, which writes an HTML page about a batch."""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from ..batch import Report, render_report
from ..batch._report import Draft, stream_report
from ..store import Store
from .collector import without_collector
from .exits import FAILED, OK, UsageError, checking_arguments
from .terminal import Terminal


def report(
    *,
    batch: str | None = None,
    all: bool = False,
    output: Annotated[str, Parameter(alias="-o", allow_leading_hyphen=True)] = "report.html",
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Write one HTML page on a batch: its failures, cost, timeline and answers.

    Args:
        batch: Its name or the start of that. Default: the latest, or else every child.
        all: Report on every child in the store.
        output: The file, or - for stdout. It may replace an earlier report, and nothing else.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if all and batch is not None:
        raise UsageError("give --batch or --all, not both")
    if output == "-":
        with checking_arguments(), without_collector():
            made = trio.run(partial(render_report, Store(store), batch=batch, all=all))
        terminal.emit(made.html)
        terminal.say(f"wrote {_describe(made)} to stdout")
        return OK
    if output.startswith("-"):
        raise UsageError(f"--output takes a file or -; for a file of that name, write ./{output}")
    try:
        with checking_arguments(), without_collector():
            saved = trio.run(partial(stream_report, Store(store), output, batch=batch, all=all))
    except OSError as error:
        terminal.complain(f"cannot write {output}: {error.strerror}")
        return FAILED
    terminal.say(f"wrote {_describe(saved)} to {Path(output).expanduser().absolute()}")
    return OK


def _describe(made: Report | Draft) -> str:
    subject = "all children" if made.batch is None else f"batch {made.batch!r}"
    return f"the report on {subject} ({made.completed:,} of {made.tasks:,} completed)"
