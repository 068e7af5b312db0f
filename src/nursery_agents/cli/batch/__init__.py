"""The `batch` command, which runs a child for each row of a file.

`flags.py` turns the flags into a recipe for tasks, and `source.py` and `homes.py` get the rows.
`plan.py` and `checkouts.py` make and check the tasks, and `resuming.py` reads what earlier runs
did. `sandboxing.py` chooses the sandbox, and `harnesses.py` checks the agent programs.
`execution.py` runs the tasks, `progress.py` shows how they are going, `destination.py` writes their
results, and `ending.py` says what to do next.
"""

import json
import shlex
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import trio
from cyclopts import Parameter

from ... import Result
from ..._persistence.batch_run import Preview
from ..._persistence.fingerprints import Questions
from ..._secrets.masker import Masker
from ..._supervisor.group_block import BatchOptions
from ..._values.sandbox import SandboxChoice
from ...batch._forecast import ResumeForecast, forecast_resume
from ...batch._history import BatchHistory, name_prefix
from ...batch._output import Csv, JsonLines
from ...batch._recipe import TEMPLATES, Recipe
from ...store import Store
from ...store._reader import Reader
from ..exits import FAILED, OK, OutputError, UsageError
from ..flags import TaskFlags
from ..harnesses import check_pi_flags
from ..interrupts import Interrupts
from ..runner_flags import PiFlags, RayFlags, Runtime
from ..sandbox_flags import SandboxFlags, describe_guard
from ..terminal import Terminal
from . import harnesses, resuming, sandboxing
from .destination import check_destination, open_destination, spill_file
from .ending import GO_ON, report_ending
from .execution import Execution
from .flags import LimitFlags, RowFlags, SupervisorFlags
from .plan import LocalPi, Plan, make_plan
from .progress import BatchProgress
from .source import InputFlags


def batch(
    file: Path | None = None,
    /,
    *,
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
    inputs: InputFlags | None = None,
    task_flags: TaskFlags | None = None,
    row_flags: RowFlags | None = None,
    limits: LimitFlags | None = None,
    pi: PiFlags | None = None,
    ray: RayFlags | None = None,
    terminal: Terminal,
) -> int:
    """Run an agent for each row of a file, and write a result for each.

    In --prompt, --key, --cwd, --harness, --agent, --model, --thinking, --tools, --system-prompt,
    --image, --verify and the flags of worktrees, {name} stands for a field of the row.

    Exits with 0 if every row completed, 2 on wrong usage or input, 130 if it was interrupted,
    and otherwise 1.

    Args:
        file: JSON Lines, CSV or plain lines, even in gzip. Without it, stdin is read.
        output: Where the results go. Default: stdout.
        format: Default: CSV for an output named so, and otherwise JSON Lines.
        ordered: Write the results in the order of the rows.
        resume: Run only what is unfinished, and write the output anew.
        retry_failed: Resume, and run what failed too.
        changed: On a resume, whether to run or keep finished rows that now ask something else.
        name: The batch's name in the store. Default: one is made up, and --resume finds it.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
        runtime: A process each, sessions in a host of Pi's, whichever a task needs, or that on Ray.
        dry_run: Check the input and print the tasks, and run none.
        quiet: Print only what goes wrong.
    """
    inputs = inputs or InputFlags()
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
        inputs.check()
        limits.check()
        task_flags.sandbox.check(is_on_ray=runtime == "ray")
        prefix = name_prefix(inputs.address(file), None if output is None else output.absolute())
        records = Store(store)
        earlier_harness = partial(harnesses.read_earlier_flag, prefix=prefix)
        harness = task_flags.harness
        keeps_harness = resume and harness is None
        if keeps_harness:
            harness = resuming.read(records, partial(earlier_harness, name=name))
            if harness is not None:
                terminal.say(f"note: the batch had --harness {shlex.quote(harness)}, which is kept")
        recipe = row_flags.recipe(task_flags, limits, harness)
        pi.runner(runtime, ray)  # This refuses wrong flags before the input is read.
        budget = limits.budget
        local_pi = None if ray.address else LocalPi(pi.args, task_flags.overlay)
        read = partial(inputs.read, terminal, recipe, file, output)
        plan = make_plan(recipe, inputs.name(file), read, local_pi)
        note_on_pi = check_pi_flags(pi, plan.harnesses)
        if resume:
            resuming.store_spilled_results(records, output)
        history = resuming.read_history(records, plan, prefix, name, resume=resume)
        if keeps_harness and history.exists:
            had = resuming.read(records, partial(earlier_harness, name=history.name))
            if had != harness:
                raise UsageError(f"the batch {history.name} has these rows. Give that as --name")
        sandbox = _choose_sandbox(task_flags.sandbox, records, history, plan, output)
        folder = sandboxing.folder_of(plan.tasks[0])
        trio.run(task_flags.sandbox.require_possible, sandbox, runtime, ray.address, folder)
        ray = ray.forwarding(task_flags.sandbox, sandbox)
        runner = pi.runner(runtime, ray)
        flags = SupervisorFlags(runtime, pi, ray, limits, task_flags.api_key_env, sandbox, harness)
        check_destination(output, resumes=resume, found_batch=history.exists)
        if resume and not history.exists:
            terminal.say(f"note: nothing to resume in {records.path}, so all rows are new")
        plan = plan.in_worktrees(recipe, history).only_first(inputs.first)
        plan = plan.in_sandbox(
            sandboxing.hiding_own_files(sandbox, output, terminal.output_files())
        )
        guard = describe_guard(
            sandbox, has_worktrees=row_flags.work.worktree, is_here=ray.address is None
        )
        if row_flags.work.base is None and not history.exists:
            plan.require_committed()
        rules: dict[str, Any] = {"retry_failed": retry_failed, "changed": changed}
        preview = Preview(history.snapshot, Questions(runner)) if history.snapshot else None
        forecast = resuming.read(
            records, lambda reader: forecast_resume(reader, preview, plan.tasks, **rules)
        )
        harnesses.require_no_refusal(plan, forecast, runner, flags)
        plan = attrs.evolve(plan, rows=[row.masked(masker) for row in plan.rows])
        layout = _choose_layout(recipe, plan, output, format)
        old_output = resuming.examine_output(records, output, layout, plan, forecast)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    if not quiet:
        for line in plan.describe(history, forecast, limits.jobs, budget, guard):
            terminal.say(line)
    for line in plan.warnings(forecast):
        terminal.say(line)
    if note_on_pi is not None:
        terminal.say(note_on_pi)
    if ray.address is None:
        # A plain dry run works before Pi is installed.
        checks_pi = harness is not None or not dry_run
        missing = harnesses.find_missing(plan, forecast, checks_pi=checks_pi)
        if missing:
            terminal.complain("\n".join(missing))
            return FAILED
    if dry_run:
        _list_tasks(terminal, plan, forecast, masker)
        return OK

    console = terminal.stderr_console()
    interrupts = Interrupts(second_ctrl_c_kills=True)
    progress = BatchProgress(plan, masker, history, forecast, budget, console)
    tasks = list(plan.tasks)
    if not ordered:  # The finished rows go first, so that their results are soon in the output.
        tasks.sort(key=lambda task: task.metadata["index"] not in forecast.finished)
    try:
        with ExitStack() as stack:
            write = stack.enter_context(open_destination(terminal, console, output, old_output))
            stack.enter_context(sandboxing.reserving_spill_file(sandbox, output))

            def write_result(result: Result[Any]) -> None:
                write(layout.line(result, plan.rows[result.task.metadata["index"]]), result.resumed)

            execution = Execution(
                runner=runner,
                store=records,
                limits=limits,
                batch=BatchOptions(
                    name=history.name,
                    resume=True,  # A new batch claims its tasks too.
                    retry_failed=retry_failed,
                    changed=changed or "rerun",
                    preview=preview,
                ),
                ordered=ordered,
                write=write_result,
                terminal=terminal,
                progress=progress,
                prints_every_result=not quiet and not console.is_terminal,
                has_live_view=not quiet and console.is_terminal,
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
        terminal.complain(f"the batch has stopped: {error}. To go on, {GO_ON}.")
        return FAILED
    return report_ending(
        terminal, progress, plan, stopped, batch=history.name, store=store, quiet=quiet
    )


def _choose_sandbox(
    flags: SandboxFlags, store: Store, history: BatchHistory, plan: Plan, output: Path | None
) -> SandboxChoice:
    """Return the batch's sandbox. Raises `ValueError` if an agent could redirect our writes."""

    def choose(reader: Reader) -> SandboxChoice:
        earlier = sandboxing.read_earlier_sandbox(reader, history.name) if history.exists else None
        sandbox = flags.laid_over(earlier)
        sandboxing.require_no_links(reader, filter(None, [output, store.path]), plan.tasks, sandbox)
        return sandbox

    return resuming.read(store, choose)


def _choose_layout(
    recipe: Recipe, plan: Plan, output: Path | None, format: str | None
) -> Csv | JsonLines:
    is_csv = format == "csv" if format else output is not None and output.suffix.lower() == ".csv"
    if not is_csv:
        return JsonLines()
    schema = recipe.base.output_type if isinstance(recipe.base.output_type, dict) else None
    return Csv(
        plan.rows,
        schema,
        has_worktrees=recipe.worktree is not None,
        has_harnesses="harness" in recipe.templates,
    )


def _list_tasks(terminal: Terminal, plan: Plan, forecast: ResumeForecast, masker: Masker) -> None:
    """Print a line of JSON for each task that would run, with the fields that the task sets."""
    for index, (row, task) in enumerate(zip(plan.rows, plan.tasks, strict=True)):
        if index in forecast.finished or index >= plan.due:
            continue
        fields = {}
        for name in (*TEMPLATES, "verify"):
            value = getattr(task, name)
            if value or (name == "tools" and value is not None):  # No tools is not the default.
                fields[name] = value
        shown = json.loads(json.dumps({**fields, "input": row.fields}, default=str))
        terminal.emit(json.dumps(masker.data(shown)) + "\n")
