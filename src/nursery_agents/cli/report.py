"""`nursery-agents report`"""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..batch import Report, render_report, write_report
from ..store import Store
from .terminal import FAILED, OK, UsageError, complain, emit, run_command, say


def report(
    *,
    batch: str | None = None,
    all: bool = False,
    output: Annotated[str, Parameter(alias="-o", allow_leading_hyphen=True)] = "report.html",
    store: Path | None = None,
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
        made = run_command(partial(render_report, Store(store), batch=batch, all=all))
        emit(made.html)
        say(f"wrote {_describe(made)} to stdout")
        return OK
    if output.startswith("-"):
        raise UsageError(f"--output takes a file or -; for a file of that name, write ./{output}")
    try:
        made = run_command(partial(write_report, Store(store), output, batch=batch, all=all))
    except OSError as error:
        complain(f"cannot write {output}: {error.strerror}")
        return FAILED
    say(f"wrote {_describe(made)} to {Path(output).expanduser().absolute()}")
    return OK


def _describe(made: Report) -> str:
    subject = "all children" if made.batch is None else f"batch {made.batch!r}"
    return f"the report on {subject} ({made.completed:,} of {made.tasks:,} completed)"
