"""How a row becomes a task. All of this may block."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import attrs

from .._tools.tools import CORE_TOOLS
from .._values.images import check_file
from .._values.policies import Worktree
from .._values.row_origin import RowOrigin
from .._values.task import Task
from ..pi.agent_keys import misspelt
from ._row import InputError, Row, as_text, normal
from ._template import Template

COLUMNS: Final = (
    *("prompt", "key", "cwd", "model", "thinking", "tools", "system_prompt", "agent", "images"),
)
# To pass these on as data would run the row without a limit or check that it seems to set.
_NOT_COLUMNS: Final = ("verify", "env", "timeouts", "budget", "worktree", "output_type", "retries")
_SEEN_BY_AGENT: Final = ("prompt", "system_prompt")
_SHOWN_ERRORS: Final = 10


@attrs.frozen(kw_only=True)
class WorktreeRecipe:
    """The templates for a `Worktree`."""

    base: Template
    setup: Template | None
    copy: Sequence[Template]
    require_changes: bool
    allow_paths: Sequence[Template] | None

    @property
    def with_paths(self) -> list[Template]:
        return [*filter(None, [self.setup]), *self.copy, *(self.allow_paths or ())]

    def fill(self, row: Row, cwd: Path) -> Worktree:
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
    """With a template for the prompt, a row is data, and only its `key` means anything by itself.
    Without one, its `COLUMNS` are the task's fields.

    Attributes:
        base: What all tasks share.
        templates: By the name of a column, whose value they give where the row has none.
    """

    base: Task[Any]
    templates: Mapping[str, Template]
    images: Sequence[Template] = ()
    verify: Template | None = None
    worktree: WorktreeRecipe | None = None

    @property
    def fields(self) -> list[str]:
        """Those that every row must have."""
        own = [] if "prompt" in self.templates else ["prompt"]
        names = [*own, *(name for template in self._all for name in template.fields)]
        return list({normal(name): name for name in names}.values())

    @property
    def _all(self) -> list[Template]:
        of_worktree = [self.worktree.base, *self.worktree.with_paths] if self.worktree else []
        return [*self.templates.values(), *self.images, *filter(None, [self.verify]), *of_worktree]

    @cached_property
    def used_cells(self) -> tuple[str, ...]:
        """The fields that go into a task."""
        mentioned = {normal(name) for template in self._all for name in template.mentions}
        return tuple(sorted({*mentioned, *self._columns}))

    @cached_property
    def cells_seen_by_agent(self) -> tuple[str, ...]:
        """The fields that are read where the agent works, so that a path in one starts there."""
        templates = [*map(self.templates.get, _SEEN_BY_AGENT), self.verify]
        templates += self.worktree.with_paths if self.worktree else ()
        names = (name for template in templates if template for name in template.mentions)
        return tuple(dict.fromkeys(map(normal, names)))

    def unused(self, rows: Sequence[Row]) -> list[str]:
        """The fields that are only passed on to the output."""
        names = dict.fromkeys(name for row in rows for name in row.fields)
        return [name for name in names if normal(name) not in self.used_cells]

    @property
    def _columns(self) -> Sequence[str]:
        if "prompt" not in self.templates:
            return COLUMNS
        return () if "key" in self.templates else ("key",)

    def tasks(self, rows: Sequence[Row], check: Callable[[Task[Any]], None]) -> list[Task[Any]]:
        """Each has the index of its row as `metadata["index"]`. `check` may raise `InputError`."""
        if "prompt" not in self.templates:
            for name in self.unused(rows):
                if normal(name) in _NOT_COLUMNS:
                    row = next(row for row in rows if name in row)
                    raise InputError(
                        f"row {row.number}, field {name!r}: a row cannot set this. Use the flag"
                    )
        tasks, errors = [], []
        for index, row in enumerate(rows):
            try:
                tasks.append(task := self.task(index, row, row))
                check(task)
            except (OSError, TypeError, ValueError) as error:
                is_placed = str(error).startswith("row ")
                errors.append(str(error) if is_placed else f"row {row.number}, {error}")
        if len(errors) > _SHOWN_ERRORS:
            errors[_SHOWN_ERRORS:] = [f"and {len(errors) - _SHOWN_ERRORS:,} more rows"]
        if errors:
            raise InputError("\n".join(errors))
        return tasks

    def task(self, index: int, row: Row, in_worktree: Row) -> Task[Any]:
        """`in_worktree` is the row, with paths that lead to its files from the agent's folder."""
        values: dict[str, Any] = {
            name: row[name] for name in self._columns if name in row and as_text(row[name]).strip()
        }
        for name, template in self.templates.items():
            if name not in values:
                values[name] = template.fill(in_worktree if name in _SEEN_BY_AGENT else row)
        values.setdefault("images", [template.fill(row) for template in self.images])
        if "prompt" not in values:
            raise InputError(f"field 'prompt': it is {'empty' if 'prompt' in row else 'missing'}")
        if self.verify is not None:
            values["verify"] = self.verify
        if self.worktree is not None:
            values["worktree"] = self.worktree
        origin = RowOrigin(cell=row.text, used_cells=self.used_cells)
        task = attrs.evolve(self.base, metadata={"index": index}, row=origin)
        for name, value in sorted(values.items()):  # So `cwd` comes before `images`.
            try:
                if value or name in ("prompt", "tools") or (name == "key" and type(value) is int):
                    task = attrs.evolve(task, **{name: _convert(name, value, task, in_worktree)})
            except InputError:
                raise
            except (OSError, TypeError, ValueError) as error:
                raise InputError(f"field {name!r}: {error}") from None
        return task


def _convert(name: str, value: Any, task: Task[Any], row: Row) -> Any:
    match name:
        case "key":
            return as_text(value)
        case "thinking":
            return as_text(value).strip().lower()
        case "cwd":
            if not (folder := Path(as_text(value)).expanduser()).is_dir():
                raise ValueError(f"there is no folder {folder}")
            return folder
        case "tools":
            return _tools(_listed(value, r"[\s,;]+"))
        case "images":
            names = _listed(value, r"(?:(?<!\s)\s*)?[;\n]\s*")  # Linear in a run of spaces.
            files = [Path(each).expanduser() for each in names]
            for file in files:
                check_file((task.cwd or Path()) / file)
            return files
        case "verify":
            return value.command(row)
        case "worktree":
            return value.fill(row, task.cwd or Path())
    return value


def _patterns(templates: Sequence[Template], row: Row, cwd: Path) -> list[str]:
    """A cell's absolute path becomes a relative one, which names the same file from `cwd`."""
    patterns = filter(None, (template.pattern(row) for template in templates))
    return [os.path.relpath(each, cwd) if os.path.isabs(each) else each for each in patterns]


def _listed(value: object, separator: str) -> list[str]:
    items = re.split(separator, value) if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise TypeError("it must be text, or a list of texts")
    return [item for item in items if item]


def _tools(names: list[str]) -> list[str]:
    names = [name.lower() if name.lower() in (*CORE_TOOLS, "none") else name for name in names]
    for name in names:  # Only Pi knows the tools of its extensions.
        if name not in CORE_TOOLS and (meant := misspelt(name.lower(), CORE_TOOLS)):
            raise ValueError(f"there is no tool {name!r}; did you mean {meant!r}?")
    return [] if names == ["none"] else names
