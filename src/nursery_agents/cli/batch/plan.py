"""All that a batch will do, worked out and checked before anything is spent."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from ... import Budget, Task
from ..._commands import Commands
from ..._services import open_services
from ..._task import absolute_cwd
from ...batch._earlier import Earlier
from ...batch._recipe import Recipe
from ...batch._row import InputError, MissingFieldError, Row
from ...batch._rows import Format, glob_rows, read_rows
from ...pi.agents import Catalogue
from ...pi.locate import CannotStartError
from ...pi.settings import Settings, environment
from ...worktrees import WorktreeError, find_base
from ..options import PiFlags
from ..terminal import UsageError

_NAMED: Final = 3


@attrs.frozen
class Plan:
    rows: Sequence[Row]
    tasks: Sequence[Task[Any]]
    unused_fields: Sequence[str]
    models: Sequence[str]
    tools: Sequence[str]

    def describe(self, earlier: Earlier, jobs: int, budget: Budget) -> Iterator[str]:
        first, done = self.tasks[0], len(earlier.finished)
        folders = _some(str(absolute_cwd(task)) for task in self.tasks)
        where = f", in worktrees of {first.worktree.base}" if first.worktree else ""
        count = f"{len(self.tasks):,} from row {self.rows[0].number}, {jobs} at a time"
        yield f"model   {_some(self.models)}"
        yield f"tools   {_some(self.tools)}"
        yield f"folder  {folders}{where}"
        yield f"tasks   {count}"
        yield f"budget  {_budget(budget)}" + (
            f"; each task {_budget(first.budget)}" if first.budget else ""
        )
        yield f"batch   {earlier.name}" + (
            f", resumed: {done:,} finished, ${earlier.spent.cost:.4f} spent" * earlier.exists
        )
        if self.unused_fields:
            yield f"note: only passed on to the output: {', '.join(self.unused_fields[:20])}"
        if earlier.reworded:
            yield f"note: {earlier.reworded:,} finished row(s) have changed, but not their keys"


def make_plan(
    recipe: Recipe, file: str | None, globs: Sequence[str], form: Format | None, pi: PiFlags | None
) -> Plan:
    """`pi` is None if Pi's set-up is on other machines. Raises `UsageError`."""
    models: dict[str, None] = {}
    tools: dict[str, None] = {}
    settings = partial(Settings, pi.args if pi else (), environment(pi.overlay if pi else {}))
    catalogue = cache(lambda cwd: Catalogue(settings(cwd)))
    usual_model = cache(lambda cwd: settings(cwd).default_model() if pi else None)

    def check(task: Task[Any]) -> None:
        cwd, usual_tools = absolute_cwd(task), "Pi's usual (read, bash, edit, write)"
        if task.agent is not None and pi is None:
            usual_tools = f"those of the agent {task.agent}"
        elif task.agent is not None:
            try:
                agent = catalogue(cwd).find(task.agent)
            except CannotStartError as error:
                raise InputError(f"field 'agent': {error}") from None
            task = agent.fill(task)
            usual_tools += f" without {', '.join(agent.excluded_tools)}" * any(agent.excluded_tools)
        models[task.model or usual_model(cwd) or "whichever Pi chooses"] = None
        listed = usual_tools if task.tools is None else ",".join(task.tools) or "none"
        tools[listed + ", and subagents" * task.delegate] = None

    try:
        rows = _read(recipe, file, globs, form)
        tasks = recipe.tasks(rows, check)
        if recipe.base.worktree is not None:
            trio.run(partial(_check_repositories, rows, tasks, recipe.base.worktree.base))
    except InputError as error:
        source = "--glob" if globs else "stdin" if file in (None, "-") else file
        hint = ""
        if isinstance(error, MissingFieldError):
            hint = "\nIn a flag, {name} is a field of the row; write {{name}} for the braces."
            hint = hint if "prompt" in recipe.templates else "\nOr make prompts with --prompt."
        raise UsageError(f"{source}: {error}{hint}") from None
    return Plan(rows, tasks, recipe.unused(rows), list(models), list(tools))


def _read(recipe: Recipe, file: str | None, globs: Sequence[str], form: Format | None) -> list[Row]:
    if not recipe.fields:
        raise UsageError("--prompt must use a field of the row, as in 'Review {path}'")
    if globs:
        if file is not None:
            raise UsageError("give a file or --glob, not both. Put the pattern in quotes")
        if "prompt" not in recipe.templates:
            raise UsageError("--glob needs a --prompt, such as 'Review {path}'")
        cwd = recipe.templates.get("cwd")
        folder = Path(cwd.text if cwd and not cwd.mentions else "").expanduser()
        return glob_rows(globs, folder.absolute())
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("give a file of tasks, tasks on stdin, or --glob")
    source = sys.stdin.buffer if file is None or file == "-" else file
    if not (rows := read_rows(source, recipe.fields, format=form)):
        raise InputError("it has no tasks")
    return rows


async def _check_repositories(rows: Sequence[Row], tasks: Sequence[Task[Any]], base: str) -> None:
    folders = {task.cwd: row for row, task in reversed([*zip(rows, tasks, strict=True)])}
    async with open_services() as services, Commands(services) as commands:
        for cwd, row in folders.items():
            try:
                await find_base(commands, (cwd or Path()).absolute(), base)
            except WorktreeError as error:
                raise InputError(f"row {row.number}, field 'cwd': {error}") from None


def _some(values: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(values))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return "; ".join(distinct[:_NAMED]) + more


def _budget(budget: Budget) -> str:
    parts = [
        budget.cost and f"${budget.cost:g}",
        budget.tokens and f"{budget.tokens:,} tokens",
        budget.turns and f"{budget.turns:,} turns",
    ]
    return ", ".join(part for part in parts if isinstance(part, str)) or "none"
