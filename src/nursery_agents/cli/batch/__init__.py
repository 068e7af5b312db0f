"""The `batch` command, which runs a child for each row of a file.

`flags.py` turns the flags into a recipe for tasks. `plan.py` and `checkouts.py` make and check the
tasks, and `resuming.py` reads what earlier runs did. `execution.py` runs the tasks, `progress.py`
shows how they are going, and `destination.py` writes their results.
"""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import attrs
from cyclopts import Parameter

from ... import Result, State, Stop
from ..._secrets.masker import Masker
from ...batch._forecast import ResumeForecast, forecast_resume
from ...batch._history import name_prefix
from ...batch._output import Csv, JsonLines
from ...batch._recipe import COLUMNS, Recipe
from ...batch._rows import Format
from ...pi.locate import CannotStartError, find_pi
from ...store import Store
from ..exits import CANCELLED, FAILED, OK, OutputError, UsageError
from ..flags import PiFlags, RayFlags, Repeated, Runtime, TaskFlags
from ..interrupts import Interrupts
from ..terminal import Terminal
from . import resuming
from .destination import check_destination, open_destination, spill_file
from .execution import Execution
from .flags import LimitFlags, RowFlags, SupervisorFlags
from .plan import LocalPi, Plan, make_plan, read_input
from .progress import BatchProgress

_GO_ON: Final = "run the same command with --resume"
_NEXT_STEPS: Final = {
    "shutdown": f"To go on, {_GO_ON}.",
    "budget_exceeded": f"To go on, raise the budget and {_GO_ON}.",
    "setup_error": f"Mend that, and {_GO_ON}.",
    "max_failures": f"To go on, {_GO_ON}, or with --retry-failed.",
    "provider_error": f"Then {_GO_ON}.",
    "provider_wait": f"Later, {_GO_ON}. To wait longer, add a time such as --provider-wait 8h.",
    "failure_streak": f"Mend that, and {_GO_ON}. If the rows are at fault, add --keep-going.",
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
    task_flags: TaskFlags | None = None,
    row_flags: RowFlags | None = None,
    limits: LimitFlags | None = None,
    pi: PiFlags | None = None,
    ray: RayFlags | None = None,
    terminal: Terminal,
) -> int:
    """Run an agent for each row of a file, and write a result for each.

    In --prompt, --key, --cwd, --agent, --model, --thinking, --tools, --system-prompt, --image,
    --verify and the flags of worktrees, {name} stands for a field of the row.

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
    task_flags = task_flags or TaskFlags()
    row_flags = row_flags or RowFlags()
    limits = limits or LimitFlags()
    pi = pi or PiFlags()
    ray = ray or RayFlags()
    masker = task_flags.masker
    terminal.hide_secrets(masker)
    resume = resume or retry_failed
    if output == Path("-"):
        output = None
    if changed is not None and not resume:
        raise UsageError("--changed goes with --resume")
    try:
        limits.check()
        recipe = row_flags.recipe(task_flags, limits)
        runner = pi.runner(runtime, ray)
        flags = SupervisorFlags(runtime, pi, ray, limits, task_flags.api_key_env)
        budget = limits.budget
        local_pi = None if ray.address else LocalPi(pi.args, task_flags.overlay)
        read = partial(read_input, terminal, recipe, file, glob or (), input_format)
        plan = make_plan(recipe, _name_input(file, glob), read, local_pi)
        source = str(Path(file).absolute()) if file else " ".join(glob or ["stdin"])
        prefix = name_prefix(source, None if output is None else output.absolute())
        records = Store(store)
        if resume:
            resuming.store_spilled_results(records, output)
        history = resuming.read_history(records, plan, prefix, name, resume=resume)
        check_destination(output, resumes=resume, found_batch=history.exists)
        if resume and not history.exists:
            terminal.say(f"note: nothing to resume in {records.path}, so all rows are new")
        plan = plan.in_worktrees(recipe, history)
        if row_flags.base is None and not history.exists:
            plan.require_committed()
        rules: dict[str, Any] = {"retry_failed": retry_failed, "changed": changed}
        forecast = resuming.read(
            records,
            lambda reader: forecast_resume(reader, history.children, plan.tasks, runner, **rules),
        )
        plan = attrs.evolve(plan, rows=[row.masked(masker) for row in plan.rows])
        layout = _choose_layout(recipe, plan, output, format)
        old_output = resuming.examine_output(records, output, layout, plan, forecast)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    if not quiet:
        for line in plan.describe(history, forecast, limits.jobs, budget):
            terminal.say(line)
    for line in plan.warnings(forecast):
        terminal.say(line)
    if dry_run:
        _list_tasks(terminal, plan, forecast, masker)
        return OK
    try:
        if ray.address is None:
            find_pi()
    except CannotStartError as error:
        terminal.complain(str(error))
        return FAILED

    console = terminal.stderr_console()
    interrupts = Interrupts(second_ctrl_c_kills=True)
    progress = BatchProgress(plan.rows, masker, history, forecast, budget, console)
    tasks = list(plan.tasks)
    if not ordered:  # The finished rows go first, so that their results are soon in the output.
        tasks.sort(key=lambda task: task.metadata["index"] not in forecast.finished)
    try:
        with ExitStack() as stack:
            write = stack.enter_context(open_destination(terminal, console, output, old_output))

            def write_result(result: Result[Any]) -> None:
                write(layout.line(result, plan.rows[result.task.metadata["index"]]), result.resumed)

            execution = Execution(
                runner=runner,
                store=records,
                limits=limits,
                map_options={
                    "batch": history.name,
                    "ordered": ordered,
                    "resume": True,  # A new batch claims its tasks too.
                    "retry_failed": retry_failed,
                    "changed": changed or "rerun",
                },
                write=write_result,
                terminal=terminal,
                progress=progress,
                prints_every_result=not quiet and not console.is_terminal,
                interrupts=interrupts,
                spill=spill_file(output.absolute()) if output else None,
                masker=masker,
                repositories=plan.checkouts.repositories,
                record_launch=partial(
                    resuming.record_launch, records, history.name, prefix, plan, forecast, flags
                ),
            )
            if not quiet:
                stack.enter_context(terminal.live_view(console, progress.view))
            stopped = interrupts.run(partial(execution.run, tasks))
    except OutputError as error:
        terminal.complain(f"the batch has stopped: {error}. To go on, {_GO_ON}.")
        return FAILED
    return _report_ending(terminal, progress, len(tasks), stopped, quiet=quiet)


def _name_input(file: str | None, globs: list[str] | None) -> str:
    """Return the name by which messages call the input."""
    if globs:
        return "--glob"
    return "stdin" if file is None or file == "-" else file


def _choose_layout(
    recipe: Recipe, plan: Plan, output: Path | None, format: str | None
) -> Csv | JsonLines:
    is_csv = format == "csv" if format else output is not None and output.suffix.lower() == ".csv"
    if not is_csv:
        return JsonLines()
    schema = recipe.base.output_type if isinstance(recipe.base.output_type, dict) else None
    return Csv(plan.rows, schema, has_worktrees=recipe.worktree is not None)


def _list_tasks(terminal: Terminal, plan: Plan, forecast: ResumeForecast, masker: Masker) -> None:
    """Print a line of JSON for each task that would run, with the fields that the task sets."""
    for index, (row, task) in enumerate(zip(plan.rows, plan.tasks, strict=True)):
        if index in forecast.finished:
            continue
        fields = {}
        for name in (*COLUMNS, "verify"):
            value = getattr(task, name)
            if value or (name == "tools" and value is not None):  # No tools is not the default.
                fields[name] = value
        shown = json.loads(json.dumps({**fields, "input": row.fields}, default=str))
        terminal.emit(json.dumps(masker.data(shown)) + "\n")


def _report_ending(
    terminal: Terminal, progress: BatchProgress, total: int, stopped: Stop | None, *, quiet: bool
) -> int:
    """Print the totals and what to do next. Return the exit code."""
    is_complete = progress.states[State.COMPLETED] == total
    if not (quiet and is_complete):
        terminal.say(progress.summary())
    if progress.store_error is not None:
        terminal.complain(
            f"stopped: results could not be stored: {progress.store_error}\n"
            f"They are in the output. {_NEXT_STEPS['setup_error']}"
        )
        return FAILED
    if is_complete:
        return OK
    if stopped is None:
        terminal.say("To try the rest again, run the same command with --retry-failed.")
        return FAILED
    terminal.complain(f"stopped: {stopped.message}\n{_NEXT_STEPS[stopped.reason]}")
    return CANCELLED if stopped.reason == "shutdown" else FAILED
