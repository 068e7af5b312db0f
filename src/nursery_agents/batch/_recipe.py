"""How a row becomes a task. All of this may block."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import attrs

from .._images import check_file
from .._policies import Worktree
from .._task import Task
from .._tools import CORE_TOOLS
from ..pi.agent_file import misspelt
from ._row import InputError, Row, normal
from ._template import Template, as_text

COLUMNS: Final = (
    *("prompt", "key", "cwd", "model", "thinking", "tools", "system_prompt", "agent", "images"),
)
# To pass these on as data would run the row without a limit or check that it seems to set.
_NOT_COLUMNS: Final = ("verify", "env", "timeouts", "budget", "worktree", "output_type", "retries")
_SHOWN_ERRORS: Final = 10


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
    setup: Template | None = None

    @property
    def fields(self) -> list[str]:
        """Those that every row must have."""
        own = [] if "prompt" in self.templates else ["prompt"]
        names = [*own, *(name for template in self._all for name in template.fields)]
        return list({normal(name): name for name in names}.values())

    @property
    def _all(self) -> list[Template]:
        return [*self.templates.values(), *self.images, *filter(None, [self.verify, self.setup])]

    def unused(self, rows: Sequence[Row]) -> list[str]:
        """The fields that are only passed on to the output."""
        used = {normal(name) for template in self._all for name in template.mentions}
        used |= set(self._columns)
        names = dict.fromkeys(name for row in rows for name in row.fields)
        return [name for name in names if normal(name) not in used]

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
                tasks.append(task := self._task(index, row))
                check(task)
            except (OSError, TypeError, ValueError) as error:
                is_placed = str(error).startswith("row ")
                errors.append(str(error) if is_placed else f"row {row.number}, {error}")
        if len(errors) > _SHOWN_ERRORS:
            errors[_SHOWN_ERRORS:] = [f"and {len(errors) - _SHOWN_ERRORS:,} more rows"]
        if errors:
            raise InputError("\n".join(errors))
        return tasks

    def _task(self, index: int, row: Row) -> Task[Any]:
        values: dict[str, Any] = {
            name: row[name] for name in self._columns if name in row and as_text(row[name]).strip()
        }
        values |= {n: text.fill(row) for n, text in self.templates.items() if n not in values}
        values.setdefault("images", [template.fill(row) for template in self.images])
        if "prompt" not in values:
            raise InputError(f"field 'prompt': it is {'empty' if 'prompt' in row else 'missing'}")
        if self.verify is not None:
            values["verify"] = self.verify
        if self.setup is not None:
            values["worktree"] = self.setup
        task = attrs.evolve(self.base, metadata={"index": index})
        for name, value in sorted(values.items()):  # So `cwd` comes before `images`.
            try:
                if value or name in ("prompt", "tools") or (name == "key" and type(value) is int):
                    task = attrs.evolve(task, **{name: _convert(name, value, task, row)})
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
            files = [Path(each).expanduser() for each in _listed(value, r"\s*[;\n]\s*")]
            for file in files:
                check_file((task.cwd or Path()) / file)
            return files
        case "verify":
            return value.command(row)
        case "worktree":
            return attrs.evolve(task.worktree or Worktree(), setup=value.command(row))
    return value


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
