"""Turning the rows of a task file into tasks. Every function here may block."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import attrs

from .._values.model import Model
from .._values.policies import Worktree
from .._values.row_origin import RowOrigin
from .._values.task import Task
from ._row import InputError, Row, normal_name
from ._task_fields import as_task_field
from ._template import Template

# Without a template for the prompt, a column with one of these names sets that field of the task.
COLUMNS: Final = (
    *("prompt", "key", "cwd", "model", "thinking", "tools", "system_prompt", "agent", "images"),
)
# The flags for these fields are templates. A column named "harness" has no meaning by itself.
TEMPLATES: Final = (*COLUMNS, "harness")
# To pass these columns on as data would run a row without a limit or check that it seems to set.
_REFUSED_COLUMNS: Final = (
    "verify",
    "env",
    "timeouts",
    "budget",
    "worktree",
    "output_type",
    "retries",
)
_SEEN_BY_AGENT: Final = ("prompt", "system_prompt")
_SHOWN_ERRORS: Final = 10


@attrs.frozen(kw_only=True)
class WorktreeRecipe:
    """The templates from which each row's `Worktree` is made."""

    base: Template
    setup: Template | None
    copy: Sequence[Template]
    require_changes: bool
    allow_paths: Sequence[Template] | None

    @property
    def templates_with_paths(self) -> list[Template]:
        """The templates in which a cell may be the path of a file."""
        return [*filter(None, [self.setup]), *self.copy, *(self.allow_paths or ())]

    def fill(self, row: Row, cwd: Path) -> Worktree:
        """Return the `Worktree` for a row whose task works in `cwd`."""
        allowed = self.allow_paths
        return Worktree(
            self.base.fill(row) or "HEAD",
            setup=None if self.setup is None else self.setup.command(row),
            copy=_patterns(self.copy, row, cwd),
            require_changes=self.require_changes,
            allow_paths=None if allowed is None else _patterns(allowed, row, cwd),
        )


@attrs.frozen(kw_only=True)
class Recipe:
    """The rules by which each row of a task file becomes a task.

    With a template for the prompt, a row is only data for the templates, and `key` is the one
    column with a meaning of its own. Without such a template, a row's `COLUMNS` set the task's
    fields.

    Attributes:
        base: A task with the fields that all tasks share.
        templates: For each of some `TEMPLATES`, the template to use if the row gives no value.
    """

    base: Task[Any]
    templates: Mapping[str, Template]
    images: Sequence[Template] = ()
    verify: Template | None = None
    worktree: WorktreeRecipe | None = None

    @property
    def fields(self) -> list[str]:
        """The fields that every row must have."""
        names = [] if "prompt" in self.templates else ["prompt"]
        names += [name for template in self._all_templates for name in template.fields]
        return list({normal_name(name): name for name in names}.values())

    @property
    def mentions(self) -> list[str]:
        """The fields that the templates use, even if a row may lack them."""
        return [name for template in self._all_templates for name in template.mentions]

    @property
    def _all_templates(self) -> list[Template]:
        of_worktree = (
            [self.worktree.base, *self.worktree.templates_with_paths] if self.worktree else []
        )
        return [*self.templates.values(), *self.images, *filter(None, [self.verify]), *of_worktree]

    @cached_property
    def used_cells(self) -> tuple[str, ...]:
        """The fields that go into a task."""
        return tuple(sorted({*map(normal_name, self.mentions), *self._columns}))

    @cached_property
    def cells_seen_by_agent(self) -> tuple[str, ...]:
        """The fields that are read where the agent works, so that their paths start from there."""
        templates = [*map(self.templates.get, _SEEN_BY_AGENT), self.verify]
        if self.worktree is not None:
            templates += self.worktree.templates_with_paths
        names = (name for template in templates if template for name in template.mentions)
        return tuple(dict.fromkeys(map(normal_name, names)))

    def unused(self, rows: Sequence[Row]) -> list[str]:
        """Return the fields that go into no task, and are only passed on to the output."""
        names = dict.fromkeys(name for row in rows for name in row.fields)
        repeats = rows[0].repeats if rows else {}
        joined = {name for title in self.used_cells for name in repeats.get(title, ())}
        return [
            name
            for name in names
            if normal_name(name) not in self.used_cells and name not in joined
        ]

    @property
    def _columns(self) -> Sequence[str]:
        """The columns that set a task's field directly."""
        if "prompt" not in self.templates:
            return COLUMNS
        return () if "key" in self.templates else ("key",)

    def tasks(self, rows: Sequence[Row], check: Callable[[Task[Any]], None]) -> list[Task[Any]]:
        """Return a task for each row, with the row's index as `metadata["index"]`.

        `check` is called with each task, and may raise `InputError`.

        Raises:
            InputError: With the errors of the first few bad rows.
        """
        self._check_columns(rows)
        tasks = []
        errors = []
        for index, row in enumerate(rows):
            try:
                task = self.task(index, row, row.at_home)
                check(task)
                tasks.append(task)
            except (OSError, TypeError, ValueError) as error:
                names_row = str(error).startswith("row ")
                errors.append(str(error) if names_row else f"row {row.number}, {error}")
        if len(errors) > _SHOWN_ERRORS:
            errors[_SHOWN_ERRORS:] = [f"and {len(errors) - _SHOWN_ERRORS:,} more rows"]
        if errors:
            raise InputError("\n".join(errors))
        return tasks

    def _check_columns(self, rows: Sequence[Row]) -> None:
        """Refuse a column that would seem to set a task's field, and could not."""
        repeats = rows[0].repeats if rows else {}
        for name in self._columns:
            if name in repeats:
                raise InputError(f"the header names the column {name!r} twice; rename one")
        if "prompt" in self.templates:
            return
        for name in (*self.unused(rows), *repeats):
            if normal_name(name) in _REFUSED_COLUMNS:
                row = next(row for row in rows if name in row)
                raise InputError(
                    f"row {row.number}, field {name!r}: a row cannot set this. Use the flag"
                )

    def task(self, index: int, row: Row, in_worktree: Row) -> Task[Any]:
        """Return the task for one row, or raise `InputError`.

        `in_worktree` is the same row, with paths that lead to its files from the agent's folder.
        """
        values: dict[str, Any] = {
            name: row[name] for name in self._columns if row.text(name).strip()
        }
        for name, template in self.templates.items():
            if name not in values:
                values[name] = template.fill(in_worktree if name in _SEEN_BY_AGENT else row)
        values.setdefault("images", [template.fill(row.at_home) for template in self.images])
        if row.home is not None:
            values["cwd"] = str(row.home.top)
        if "prompt" not in values:
            problem = f"field 'prompt': it is {'empty' if 'prompt' in row else 'missing'}"
            raise InputError(". ".join(filter(None, [problem, row.explain_stray()])))
        if isinstance(self.base.model, Model) and not values["model"]:
            raise InputError("field 'model': it is empty")
        if self.verify is not None:
            values["verify"] = self.verify
        if self.worktree is not None:
            values["worktree"] = self.worktree
        origin = RowOrigin(cell=row.text, used_cells=self.used_cells, name=row.name)
        task = self.base
        fields = {}
        # Sorted, `cwd` is set before `images` and `worktree`, whose paths start from `cwd`.
        for name, value in sorted(values.items()):
            if value or name in ("prompt", "tools") or (name == "key" and type(value) is int):
                with _naming_field(name):
                    fields[name] = as_task_field(name, value, task, in_worktree)
                    if name == "cwd":
                        task = attrs.evolve(task, cwd=fields[name])
        try:
            return attrs.evolve(task, **fields, metadata={"index": index}, row=origin)
        except (OSError, TypeError, ValueError):
            for name, value in fields.items():  # This finds the field that the task refuses.
                with _naming_field(name):
                    task = attrs.evolve(task, **{name: value})
            raise


@contextmanager
def _naming_field(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"field {name!r}: {error}") from None


def _patterns(templates: Sequence[Template], row: Row, cwd: Path) -> list[str]:
    """Fill in patterns of paths. An absolute path is made relative to `cwd`."""
    patterns = filter(None, (template.pattern(row) for template in templates))
    return [os.path.relpath(each, cwd) if os.path.isabs(each) else each for each in patterns]
