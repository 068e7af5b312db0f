"""All that a batch will do, worked out and checked before anything is spent."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from ... import Budget, Task
from ..._values.task import absolute_cwd
from ...batch._earlier import Earlier
from ...batch._outlook import Outlook
from ...batch._recipe import Recipe
from ...batch._row import InputError, MissingFieldError, Row
from ...batch._rows import Format, glob_rows, read_rows
from ...pi.agents import Catalogue
from ...pi.locate import CannotStartError
from ...pi.settings import Settings, environment
from ...runners._pi.model_lookup import look_up_model
from ..options import PiFlags
from ..terminal import UsageError
from .checkouts import Checkouts, survey_checkouts

_NAMED: Final = 3
_FILES: Final = 20


@attrs.frozen
class Plan:
    """`source` is how messages name the input."""

    source: str
    rows: Sequence[Row]
    tasks: Sequence[Task[Any]]
    unused_fields: Sequence[str]
    models: Sequence[str]
    tools: Sequence[str]
    checkouts: Checkouts = attrs.field(factory=Checkouts)

    def in_worktrees(self, recipe: Recipe, earlier: Earlier) -> "Plan":
        """Fix the bases, and lead the rows' paths into their worktrees. Raises `UsageError`."""
        if recipe.worktree is None:
            return self
        is_glob = self.source == "--glob"
        try:
            found = trio.run(survey_checkouts, recipe, self.rows, self.tasks, earlier, is_glob)
        except InputError as error:
            raise UsageError(f"{self.source}: {error}") from None
        return attrs.evolve(self, tasks=found.tasks, checkouts=found)

    def require_committed(self) -> None:
        if edited := self.checkouts.edited:
            raise UsageError(
                f"agents would not see your uncommitted edits to {_some(edited.values(), _FILES)}. "
                "Commit or stash them, or give --base HEAD to go ahead without them"
            )

    def describe(
        self, earlier: Earlier, outlook: Outlook, jobs: int, budget: Budget
    ) -> Iterator[str]:
        first, done = self.tasks[0], len(outlook.finished)
        folders = _some(str(absolute_cwd(task)) for task in self.tasks)
        where = f", in worktrees of {_some(map(_base, self.tasks))}" if first.worktree else ""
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
        if outlook.kept_changed:
            yield f"note: {outlook.kept_changed:,} finished row(s) have changed, and are kept"
        if outlook.rerun_changed:
            yield f"note: {outlook.rerun_changed:,} completed row(s) have changed, and run again"
        if edited := _unfinished(self.checkouts.edited, outlook):
            yield f"note: agents do not see your uncommitted edits to {_some(edited, _FILES)}"

    def warn(self, outlook: Outlook) -> Iterator[str]:
        if missing := _unfinished(self.checkouts.missing, outlook):
            worktree = self.tasks[0].worktree
            fate = "their rows fail at no cost"
            if worktree is not None and (worktree.setup or worktree.copy):
                fate += " unless --setup or --copy brings them"
            yield f"note: the base lacks these files, so {fate}: {_some(missing, _FILES)}"
        if unseen := _unfinished(self.checkouts.unseen, outlook):
            names = _some(unseen, _FILES)
            yield f"note: the base lacks these files, so agents see them only by --copy: {names}"


def make_plan(
    recipe: Recipe, file: str | None, globs: Sequence[str], form: Format | None, pi: PiFlags | None
) -> Plan:
    """`pi` is None if Pi's set-up is on other machines. Raises `UsageError`."""
    models: dict[str, Path | None] = {}  # A bare name has the folder of its first task.
    tools: dict[str, None] = {}
    settings = partial(Settings, pi.args if pi else (), environment(pi.overlay if pi else {}))
    catalogue = cache(lambda cwd: Catalogue(settings(cwd)))
    usual_model = cache(lambda cwd: settings(cwd).default_model() if pi else None)
    usual_tools_in = cache(lambda cwd: _usual_tools(settings(cwd) if pi else None))

    def check(task: Task[Any]) -> None:
        cwd = absolute_cwd(task)
        usual_tools = usual_tools_in(cwd)
        if task.agent is not None and pi is None:
            usual_tools = f"those of the agent {task.agent}"
        elif task.agent is not None:
            try:
                agent = catalogue(cwd).find(task.agent)
            except CannotStartError as error:
                raise InputError(f"field 'agent': {error}") from None
            task = agent.fill(task)
            usual_tools += f" without {', '.join(agent.excluded_tools)}" * any(agent.excluded_tools)
        is_bare = task.model is not None and "/" not in task.model
        model = task.model or usual_model(cwd) or "whichever Pi chooses"
        models.setdefault(model, cwd if is_bare else None)
        listed = usual_tools if task.tools is None else ",".join(task.tools) or "none"
        tools[listed + ", and subagents" * task.delegate] = None

    source = "--glob" if globs else "stdin" if file in (None, "-") else str(file)
    try:
        rows = _read(recipe, file, globs, form)
        tasks = recipe.tasks(rows, check)
    except InputError as error:
        hint = ""
        if isinstance(error, MissingFieldError):
            hint = "\nIn a flag, {name} is a field of the row; write {{name}} for the braces."
            hint = hint if "prompt" in recipe.templates else "\nOr make prompts with --prompt."
        raise UsageError(f"{source}: {error}{hint}") from None
    return Plan(source, rows, tasks, recipe.unused(rows), _spell_out(models, pi), list(tools))


def _spell_out(models: Mapping[str, Path | None], pi: PiFlags | None) -> list[str]:
    """The models, with what Pi takes for each bare name among the names that the plan shows."""
    names = list(models)
    for index, name in enumerate(names[:_NAMED]):
        if pi is not None and (cwd := models[name]) is not None:
            found = trio.run(look_up_model, name, cwd, pi.args, pi.overlay)
            names[index] += f", which is {found}" if found else ", for which Pi found no model"
    return names


def _usual_tools(settings: Settings | None) -> str:
    with suppress(CannotStartError):  # A child will say what is wrong with the settings.
        if settings is not None and isinstance(names := settings.value("defaultTools"), list):
            return f"Pi's defaultTools ({', '.join(map(str, names)) or 'none'})"
    return "Pi's usual (read, bash, edit, write)"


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


def _base(task: Task[Any]) -> str:
    assert task.worktree is not None
    assert task._row is not None
    return f"{task.worktree.base} ({(task._row.commit or '')[:12]})"


def _unfinished(files: Mapping[int, str], outlook: Outlook) -> list[str]:
    return [path for index, path in files.items() if index not in outlook.finished]


def _some(values: Iterable[str], named: int = _NAMED) -> str:
    distinct = list(dict.fromkeys(values))
    more = f" and {len(distinct) - named:,} more" if len(distinct) > named else ""
    return "; ".join(distinct[:named]) + more


def _budget(budget: Budget) -> str:
    parts = [
        budget.cost and f"${budget.cost:g}",
        budget.tokens and f"{budget.tokens:,} tokens",
        budget.turns and f"{budget.turns:,} turns",
    ]
    return ", ".join(part for part in parts if isinstance(part, str)) or "none"
