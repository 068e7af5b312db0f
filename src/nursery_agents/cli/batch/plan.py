"""A batch's plan: its rows and tasks, which are made and checked before anything is spent."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs
import trio

from ... import Budget, Task
from ..._values.harness import PI, is_pi
from ..._values.model import full_name
from ..._values.sandbox import SandboxChoice
from ..._values.start_errors import CannotStartError
from ..._values.task import absolute_cwd, row_of
from ...batch._forecast import ResumeForecast
from ...batch._history import BatchHistory
from ...batch._recipe import Recipe
from ...batch._row import InputError, MissingFieldError, Row, normal_name
from ...pi.agents import Catalogue
from ...pi.settings import Settings
from ...process.environment import environment
from ..collector import without_collector
from ..exits import UsageError
from ..text import describe_cost
from .checkouts import Checkouts, survey_checkouts

# A message lists this many values, or this many files, and counts the rest.
_LISTED_VALUES: Final = 3
_LISTED_FILES: Final = 20


class LocalPi(NamedTuple):
    """How Pi will be started on this machine, which decides its settings, agents and models."""

    args: Sequence[str]
    overlay: Mapping[str, str | None]


@attrs.frozen
class Plan:
    """The tasks that a batch will run, with what the user is told about them first.

    Attributes:
        source: The name by which messages call the input.
        unused_fields: The fields of the rows that go into no task.
        models: A description of each model that a task uses.
        tools: A description of each set of tools that a task has.
        pilot: How many of the first rows may run, if that is not all of the rows.
    """

    source: str
    rows: Sequence[Row]
    tasks: Sequence[Task[Any]]
    unused_fields: Sequence[str]
    models: Sequence[str]
    tools: Sequence[str]
    checkouts: Checkouts = attrs.field(factory=Checkouts)
    pilot: int | None = None

    @property
    def due(self) -> int:
        """How many of the first rows this launch is to finish."""
        return self.pilot or len(self.tasks)

    @property
    def harnesses(self) -> list[str]:
        """The name of each harness that a task has."""
        return list(dict.fromkeys(task.harness or PI for task in self.tasks))

    def only_first(self, count: int | None) -> "Plan":
        """Return this plan with every row after the first `count` rows put off."""
        if count is None or count >= len(self.tasks):
            return self
        tasks = [*self.tasks[:count], *map(_put_off, self.tasks[count:])]
        return attrs.evolve(self, tasks=tasks, pilot=count)

    def in_sandbox(self, sandbox: SandboxChoice) -> "Plan":
        """Return this plan with this `sandbox` for every task."""
        if sandbox == self.tasks[0].sandbox:
            return self
        return attrs.evolve(
            self, tasks=[attrs.evolve(task, sandbox=sandbox) for task in self.tasks]
        )

    def rows_in_output(self, forecast: ResumeForecast) -> list[Row]:
        """Return the rows that are due, and the later rows that have a result in the store."""
        rows = enumerate(self.rows)
        return [row for index, row in rows if index < self.due or index in forecast.finished]

    def in_worktrees(self, recipe: Recipe, history: BatchHistory) -> "Plan":
        """Return this plan with a commit for each base, and with paths that lead into worktrees.

        Raises `UsageError`.
        """
        if recipe.worktree is None:
            return self
        is_glob = self.source == "--glob"
        try:
            found = trio.run(survey_checkouts, recipe, self.rows, self.tasks, history, is_glob)
        except InputError as error:
            raise UsageError(f"{self.source}: {error}") from None
        return attrs.evolve(self, tasks=found.tasks, checkouts=found)

    def require_committed(self) -> None:
        """Raise `UsageError` if a row names a file that has uncommitted edits."""
        edited = self.checkouts.edited
        if edited:
            names = _list_some(edited.values(), _LISTED_FILES)
            raise UsageError(
                f"agents would not see your uncommitted edits to {names}. "
                "Commit or stash them, or give --base HEAD to go ahead without them"
            )

    def describe(
        self,
        history: BatchHistory,
        forecast: ResumeForecast,
        jobs: int,
        budget: Budget,
        guard: str | None,
    ) -> Iterator[str]:
        """Yield the lines that tell the user what the batch is about to do.

        `guard` says what confines the agents.
        """
        first = self.tasks[0]
        folders = _list_some(str(absolute_cwd(task)) for task in self.tasks)
        where = (
            f", in worktrees of {_list_some(map(_describe_base, self.tasks))}"
            if first.worktree
            else ""
        )
        count = f"{len(self.tasks):,} from row {self.rows[0].number}, {jobs} at a time"
        if self.pilot is not None:
            count = f"the first {self.pilot:,} of {count}"
        if self.harnesses != [PI]:
            yield f"harness {_list_some(self.harnesses)}"
        yield f"model   {_list_some(self.models)}"
        yield f"tools   {_list_some(self.tools)}"
        yield f"folder  {folders}{where}"
        if guard is not None:
            yield f"sandbox {guard}"
        yield f"tasks   {count}"
        each = f"; each task {_describe_budget(first.budget)}" if first.budget else ""
        yield f"budget  {_describe_budget(budget)}{each}"
        spent = describe_cost(history.spent) + (" spent" if history.spent.cost else "")
        so_far = f", resumed: {len(forecast.finished):,} finished, {spent}"
        yield f"batch   {history.name}{so_far if history.exists else ''}"
        if self.unused_fields:
            yield f"note: only passed on to the output: {', '.join(self.unused_fields[:20])}"
        if forecast.kept_changed:
            yield f"note: {forecast.kept_changed:,} finished row(s) have changed, and are kept"
        if forecast.rerun_changed:
            yield f"note: {forecast.rerun_changed:,} completed row(s) have changed, and run again"
        edited = _unfinished(self.checkouts.edited, forecast)
        if edited:
            names = _list_some(edited, _LISTED_FILES)
            yield f"note: agents do not see your uncommitted edits to {names}"

    def warnings(self, forecast: ResumeForecast) -> Iterator[str]:
        """Yield the lines about doubtful rows and files, which even `--quiet` prints."""
        if "harness" in map(normal_name, self.unused_fields) and self.harnesses == [PI]:
            yield "note: all rows are on Pi. To have a column choose, add --harness '{harness?}'"
        last = self.rows[-1]
        stray = last.explain_stray()
        if stray and "" in last.fields.values():
            yield f"note: row {last.number} is run as a task. {stray}"
        missing = _unfinished(self.checkouts.missing, forecast)
        if missing:
            worktree = self.tasks[0].worktree
            fate = "their rows fail at no cost"
            if worktree is not None and (worktree.setup or worktree.copy):
                fate += " unless --setup or --copy brings them"
            names = _list_some(missing, _LISTED_FILES)
            yield f"note: the base lacks these files, so {fate}: {names}"
        outside = _unfinished(self.checkouts.outside, forecast)
        if outside:
            names = _list_some(outside)
            yield f"note: no worktree has these files, so agents reach the originals: {names}"
        unseen = _unfinished(self.checkouts.unseen, forecast)
        if unseen:
            names = _list_some(unseen, _LISTED_FILES)
            yield f"note: the base lacks these files, so agents see them only by --copy: {names}"


def make_plan(
    recipe: Recipe, source: str, read: Callable[[], list[Row]], pi: LocalPi | None
) -> Plan:
    """Get the rows from `read`, and make and check a task for each. Raises `UsageError`.

    `pi` is None if Pi runs on other machines, whose settings and agents cannot be read from here.
    """
    # For a model with no provider in its name, this has the folder in which to look the name up.
    models: dict[str, Path | None] = {}
    tools: dict[str, None] = {}
    settings = partial(Settings, pi.args if pi else (), environment(pi.overlay if pi else {}))
    catalogue = cache(lambda cwd: Catalogue(settings(cwd)))
    usual_model = cache(lambda cwd: settings(cwd).default_model() if pi else None)
    usual_tools_in = cache(lambda cwd: _usual_tools(settings(cwd) if pi else None))

    def check(task: Task[Any]) -> None:
        """Refuse an unknown agent, and note the task's model and tools."""
        if not is_pi(task.harness):
            name = full_name(task.model)
            models[f"{name} on {task.harness}" if name else f"whichever {task.harness} chooses"] = (
                None
            )
            note_tools(task, f"{task.harness}'s usual")
            return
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
            if any(agent.excluded_tools):
                usual_tools += f" without {', '.join(agent.excluded_tools)}"
        name = full_name(task.model)
        is_bare = name is not None and "/" not in name
        model = name or usual_model(cwd) or "whichever Pi chooses"
        models.setdefault(model, cwd if is_bare else None)
        note_tools(task, usual_tools)

    def note_tools(task: Task[Any], usual: str) -> None:
        listed = usual if task.tools is None else ",".join(task.tools) or "none"
        tools[f"{listed}, and subagents" if task.delegate else listed] = None

    try:
        with without_collector():
            rows = read()
            tasks = recipe.tasks(rows, check)
    except InputError as error:
        if not isinstance(error, MissingFieldError):
            hint = ""
        elif "prompt" in recipe.templates:
            hint = "\nIn a template, {name} is a field of the row; write {{name}} for the braces."
        else:
            hint = "\nOr make prompts with --prompt."
        raise UsageError(f"{source}: {error}{hint}") from None
    return Plan(source, rows, tasks, recipe.unused(rows), _describe_models(models, pi), list(tools))


def _describe_models(models: Mapping[str, Path | None], pi: LocalPi | None) -> list[str]:
    """Return the models' names. Each listed name with no provider gets the model that Pi takes."""
    names = list(models)
    for index, name in enumerate(names[:_LISTED_VALUES]):
        cwd = models[name]
        if pi is not None and cwd is not None:
            from ...runners._pi.model_lookup import look_up_model  # This imports a runner.

            found = trio.run(look_up_model, name, cwd, pi.args, pi.overlay)
            names[index] += f", which is {found}" if found else ", for which Pi found no model"
    return names


def _usual_tools(settings: Settings | None) -> str:
    """Describe the tools of a task that names no tools."""
    with suppress(CannotStartError):  # A child will say what is wrong with the settings.
        names = None if settings is None else settings.value("defaultTools")
        if isinstance(names, list):
            return f"Pi's defaultTools ({', '.join(map(str, names)) or 'none'})"
    return "Pi's usual (read, bash, edit, write)"


def _put_off(task: Task[Any]) -> Task[Any]:
    origin = row_of(task)
    assert origin is not None
    return attrs.evolve(task, row=attrs.evolve(origin, is_put_off=True))


def _describe_base(task: Task[Any]) -> str:
    assert task.worktree is not None
    origin = row_of(task)
    assert origin is not None
    return f"{task.worktree.base} ({(origin.commit or '')[:12]})"


def _unfinished(files: Mapping[int, str], forecast: ResumeForecast) -> list[str]:
    """Return the files of the rows that have yet to run."""
    return [path for index, path in files.items() if index not in forecast.finished]


def _list_some(values: Iterable[str], named: int = _LISTED_VALUES) -> str:
    distinct = list(dict.fromkeys(values))
    more = f" and {len(distinct) - named:,} more" if len(distinct) > named else ""
    return "; ".join(distinct[:named]) + more


def _describe_budget(budget: Budget) -> str:
    parts = []
    if budget.cost:
        parts.append(f"${budget.cost:g}")
    if budget.tokens:
        parts.append(f"{budget.tokens:,} tokens")
    if budget.turns:
        parts.append(f"{budget.turns:,} turns")
    return ", ".join(parts) or "none"
