"""`nursery-agents batch`"""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import trio
from cyclopts import Parameter
from rich.console import Console

from ... import Result, State, Stop
from ...batch._earlier import Earlier, family, find_batch, new_batch
from ...batch._output import Csv, JsonLines, Layout
from ...batch._recipe import COLUMNS
from ...batch._rows import Format
from ...pi.locate import CannotStartError, find_pi
from ...store import Store
from ..interrupts import Interrupts
from ..options import PiFlags, RayFlags, Repeated, Runtime
from ..terminal import (
    CANCELLED,
    FAILED,
    OK,
    OutputError,
    UsageError,
    complain,
    emit,
    live_view,
    say,
)
from .destination import check_destination, open_destination
from .flags import LimitFlags, TaskFlags
from .plan import Plan, make_plan
from .session import Session
from .view import Progress

_GO_ON: Final = "run the same command with --resume"
_NEXT_STEPS: Final = {
    "shutdown": f"To go on, {_GO_ON}.",
    "budget_exceeded": f"To go on, raise the budget and {_GO_ON}.",
    "setup_error": f"Mend that, and {_GO_ON}.",
    "max_failures": f"To go on, {_GO_ON}, or with --retry-failed.",
}


def batch(
    file: str | None = None,
    /,
    *,
    glob: Repeated = None,
    input_format: Format | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    format: Literal["jsonl", "csv"] | None = None,
    ordered: bool = False,
    resume: bool = False,
    retry_failed: bool = False,
    name: str | None = None,
    store: Path | None = None,
    runtime: Runtime = "auto",
    dry_run: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    asked: TaskFlags | None = None,
    limits: LimitFlags | None = None,
    pi: PiFlags | None = None,
    ray: RayFlags | None = None,
) -> int:
    """Run an agent for each row of a file, and write a result for each.

    Exits with 0 if every row completed, 2 on wrong usage or input, 130 if it was interrupted,
    and otherwise 1.

    Args:
        file: JSON Lines, CSV or plain lines. Without it, stdin is read.
        glob: Make a row with a {path} of each file that matches. May be repeated.
        input_format: Default: by the file's name or its first lines.
        output: Where the results go. Default: stdout.
        format: Default: CSV for an output named so, and otherwise JSON Lines.
        ordered: Write the results in the order of the rows.
        resume: Run only what is unfinished, and write the output anew.
        retry_failed: Resume, and run what failed too.
        name: The batch's name in the store. Default: one is made up, and --resume finds it.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
        runtime: A Pi process each, sessions in a host, whichever a task needs, or that on Ray.
        dry_run: Check the input and print the tasks, and run none.
        quiet: Print only what goes wrong.
    """
    asked, limits, pi = asked or TaskFlags(), limits or LimitFlags(), pi or PiFlags()
    ray = ray or RayFlags()
    resume, output = resume or retry_failed, None if output == Path("-") else output
    try:
        limits.check()
        recipe, runner, budget = asked.recipe(pi, limits), pi.runner(runtime, ray), limits.budget
        plan = make_plan(recipe, file, glob or (), input_format, None if ray.address else pi)
        source = str(Path(file).absolute()) if file else " ".join(glob or ["stdin"])
        kin = family(source, output and output.absolute())
        earlier = _look_back(Store(store), plan, kin, name, resume, retry_failed)
        check_destination(output, resumes=resume, found_batch=earlier.exists)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    if not quiet:
        say("\n".join(plan.describe(earlier, limits.jobs, budget)))
    if dry_run:
        return _list_tasks(plan, earlier)
    try:
        if ray.address is None:
            find_pi()
    except CannotStartError as error:
        complain(str(error))
        return FAILED

    is_csv = format == "csv" if format else output is not None and output.suffix.lower() == ".csv"
    schema = recipe.base.output_type if isinstance(recipe.base.output_type, dict) else None
    layout: Layout = Csv(plan.rows, schema) if is_csv else JsonLines()
    console = Console(stderr=True)
    progress, interrupts = Progress(plan.rows, earlier, budget, console), Interrupts(kills=True)
    # Unless they keep their order, the stored results are back in the output first of all.
    tasks = sorted(
        plan.tasks, key=lambda task: not ordered and task.metadata["index"] not in earlier.finished
    )
    with open_destination(output, console) as write:

        def write_result(result: Result[Any]) -> None:
            write(layout.line(result, plan.rows[result.task.metadata["index"]]))

        session = Session(
            runner=runner,
            store=Store(store),
            limits=limits,
            map_options={
                "batch": earlier.name,
                "ordered": ordered,
                "resume": resume,
                "retry_failed": retry_failed,
            },
            write=write_result,
            progress=progress,
            tells_all=not quiet and not console.is_terminal,
            interrupts=interrupts,
        )
        try:
            with live_view(console, progress.view, shown=not quiet):
                stopped = interrupts.run(partial(session.run, tasks))
        except OutputError as error:
            complain(f"the batch has stopped: {error}. To go on, {_GO_ON}.")
            return FAILED
    return _conclude(progress, len(tasks), stopped, quiet=quiet)


def _look_back(
    store: Store, plan: Plan, kin: str, name: str | None, resume: bool, retry_failed: bool
) -> Earlier:
    if name is not None and not name.strip():
        raise UsageError("--name is empty")
    if not resume and name is None:
        return new_batch(kin)
    earlier = find_batch(trio.run(store.children), plan.tasks, kin, name, retry_failed=retry_failed)
    if earlier.exists and not resume:
        raise UsageError(f"the batch {name!r} exists. Go on with --resume, or give another --name")
    if resume and not earlier.exists:
        say(f"note: nothing to resume in {store.path}, so all rows are new")
    return earlier


def _list_tasks(plan: Plan, earlier: Earlier) -> int:
    for index, (row, task) in enumerate(zip(plan.rows, plan.tasks, strict=True)):
        if index not in earlier.finished:
            names = (*COLUMNS, "verify")
            fields = {n: v for n in names if (v := getattr(task, n)) or (n, v) == ("tools", ())}
            emit(json.dumps({**fields, "input": row.fields}, default=str) + "\n")
    return OK


def _conclude(progress: Progress, total: int, stopped: Stop | None, *, quiet: bool) -> int:
    is_complete = progress.states[State.COMPLETED] == total
    if not (quiet and is_complete):
        say(progress.summary())
    if is_complete:
        return OK
    if stopped is None:
        say("To try the rest again, run the same command with --retry-failed.")
        return FAILED
    complain(f"stopped: {stopped.message}\n{_NEXT_STEPS[stopped.reason]}")
    return CANCELLED if stopped.reason == "shutdown" else FAILED
