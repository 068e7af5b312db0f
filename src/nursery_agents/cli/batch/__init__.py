"""`nursery-agents batch`"""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import attrs
from cyclopts import Parameter
from rich.console import Console

from ... import Result, State, Stop
from ..._secrets.masker import Masker
from ...batch._earlier import family
from ...batch._outlook import Outlook, look_ahead
from ...batch._output import Csv, JsonLines
from ...batch._recipe import COLUMNS, Recipe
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
    hide_secrets,
    live_view,
    say,
)
from . import resuming
from .destination import check_destination, open_destination, spill_file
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
    changed: Literal["rerun", "keep"] | None = None,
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
        changed: On a resume, whether to run or keep finished rows that now ask something else.
        name: The batch's name in the store. Default: one is made up, and --resume finds it.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
        runtime: A Pi process each, sessions in a host, whichever a task needs, or that on Ray.
        dry_run: Check the input and print the tasks, and run none.
        quiet: Print only what goes wrong.
    """
    asked, limits, pi = asked or TaskFlags(), limits or LimitFlags(), pi or PiFlags()
    ray, masker = ray or RayFlags(), pi.masker
    hide_secrets(masker)
    resume, output = resume or retry_failed, None if output == Path("-") else output
    if changed is not None and not resume:
        raise UsageError("--changed goes with --resume")
    try:
        limits.check()
        recipe, runner, budget = asked.recipe(pi, limits), pi.runner(runtime, ray), limits.budget
        plan = make_plan(recipe, file, glob or (), input_format, None if ray.address else pi)
        source = str(Path(file).absolute()) if file else " ".join(glob or ["stdin"])
        kin, records = family(source, output and output.absolute()), Store(store)
        if resume:
            resuming.store_spilled_results(records, output)
        earlier = resuming.look_back(records, plan, kin, name, resume=resume)
        check_destination(output, resumes=resume, found_batch=earlier.exists)
        if resume and not earlier.exists:
            say(f"note: nothing to resume in {records.path}, so all rows are new")
        plan = plan.in_worktrees(recipe, earlier)
        if asked.base is None and not earlier.exists:
            plan.require_committed()
        rules: dict[str, Any] = {"retry_failed": retry_failed, "changed": changed}
        outlook = resuming.read(
            records,
            lambda reader: look_ahead(reader, earlier.children, plan.tasks, runner, **rules),
        )
        plan = attrs.evolve(plan, rows=[row.masked(masker) for row in plan.rows])
        layout = _layout(recipe, plan, output, format)
        old_output = resuming.examine_output(records, output, layout, plan, outlook)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    for line in [
        *(() if quiet else plan.describe(earlier, outlook, limits.jobs, budget)),
        *plan.warn(outlook),
    ]:
        say(line)
    if dry_run:
        return _list_tasks(plan, outlook, masker)
    try:
        if ray.address is None:
            find_pi()
    except CannotStartError as error:
        complain(str(error))
        return FAILED

    console, interrupts = Console(stderr=True), Interrupts(kills=True)
    progress = Progress(plan.rows, masker, earlier, outlook, budget, console)
    # Unless they keep their order, the stored results are back in the output first of all.
    tasks = sorted(
        plan.tasks, key=lambda task: not ordered and task.metadata["index"] not in outlook.finished
    )
    try:
        with open_destination(output, old_output, console) as write:

            def write_result(result: Result[Any]) -> None:
                write(layout.line(result, plan.rows[result.task.metadata["index"]]), result.resumed)

            session = Session(
                runner=runner,
                store=records,
                limits=limits,
                map_options={
                    "batch": earlier.name,
                    "ordered": ordered,
                    "resume": True,  # A new batch claims its tasks too.
                    "retry_failed": retry_failed,
                    "changed": changed or "rerun",
                },
                write=write_result,
                progress=progress,
                tells_all=not quiet and not console.is_terminal,
                interrupts=interrupts,
                spill=spill_file(output.absolute()) if output else None,
                masker=masker,
                repositories=plan.checkouts.repositories,
                note_launch=partial(
                    resuming.note_launch, records, earlier.name, kin, plan.checkouts.bases
                ),
            )
            with live_view(console, progress.view, shown=not quiet):
                stopped = interrupts.run(partial(session.run, tasks))
    except OutputError as error:
        complain(f"the batch has stopped: {error}. To go on, {_GO_ON}.")
        return FAILED
    return _conclude(progress, len(tasks), stopped, quiet=quiet)


def _layout(recipe: Recipe, plan: Plan, output: Path | None, form: str | None) -> Csv | JsonLines:
    is_csv = form == "csv" if form else output is not None and output.suffix.lower() == ".csv"
    schema = recipe.base.output_type if isinstance(recipe.base.output_type, dict) else None
    has_worktrees = recipe.worktree is not None
    return Csv(plan.rows, schema, has_worktrees=has_worktrees) if is_csv else JsonLines()


def _list_tasks(plan: Plan, outlook: Outlook, masker: Masker) -> int:
    for index, (row, task) in enumerate(zip(plan.rows, plan.tasks, strict=True)):
        if index not in outlook.finished:
            names = (*COLUMNS, "verify")
            fields = {n: v for n in names if (v := getattr(task, n)) or (n, v) == ("tools", ())}
            shown = json.loads(json.dumps({**fields, "input": row.fields}, default=str))
            emit(json.dumps(masker.data(shown)) + "\n")
    return OK


def _conclude(progress: Progress, total: int, stopped: Stop | None, *, quiet: bool) -> int:
    is_complete = progress.states[State.COMPLETED] == total
    if not (quiet and is_complete):
        say(progress.summary())
    if progress.store_error is not None:
        complain(
            f"stopped: results could not be stored: {progress.store_error}\n"
            f"They are in the output. {_NEXT_STEPS['setup_error']}"
        )
        return FAILED
    if is_complete:
        return OK
    if stopped is None:
        say("To try the rest again, run the same command with --retry-failed.")
        return FAILED
    complain(f"stopped: {stopped.message}\n{_NEXT_STEPS[stopped.reason]}")
    return CANCELLED if stopped.reason == "shutdown" else FAILED
