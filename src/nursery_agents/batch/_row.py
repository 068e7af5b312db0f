"""One row of a task file."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, Final, NamedTuple

import attrs

from .._secrets.masker import Masker

FENCE: Final = re.compile(r"(`{3,}|~{3,}) *\w*")
_TOTALS: Final = re.compile(r"\W*((grand |sub-? ?)?totals?|sum|count|average)(\s*[:(].*)?\W*", re.I)
_LONGEST_LABEL: Final = 100
_NO_REPEATS: Final[Mapping[str, Sequence[str]]] = MappingProxyType({})


class InputError(ValueError):
    """A task file cannot be used. The message tells the user why."""


class MissingFieldError(InputError):
    """A task file has no column for a field that every row needs."""


@lru_cache(maxsize=1024)  # All rows have the same few names.
def normal_name(name: str) -> str:
    """Return a field's name in lower case, with one underscore between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=16)  # Rows with the same fields share the answer.
def _by_normal_name(*names: str) -> Mapping[str, str]:
    return {normal_name(name): name for name in names}


def as_text(value: object) -> str:
    """Return a cell's value as text: "" for None, and JSON for anything else but a str."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


class Home(NamedTuple):
    """The repository that has a row's file, if that is not the repository of the batch's folder.

    Attributes:
        top: The repository's top folder, in which the row's task works.
        path: The path of the file from `top`.
    """

    top: Path
    path: str


@attrs.frozen
class Row:
    """The fields of one row of a task file.

    `row[name]` finds a field by its `normal_name`, and raises `InputError` unless exactly one
    field fits. A title that several columns share gives the cells of all those columns.

    Attributes:
        number: The row's line in the file or, in CSV, its number as a spreadsheet counts.
        fields: The values, under the names that the file gives them.
        name: What people call the row if it has no key. Only a row from `--glob` has a name.
        repeats: By the `normal_name` of a title that several columns share, the columns' fields.
    """

    number: int
    fields: Mapping[str, Any]
    name: str | None = None
    repeats: Mapping[str, Sequence[str]] = _NO_REPEATS
    home: Home | None = None
    _names: Mapping[str, str] = attrs.field(init=False, repr=False, eq=False)

    @_names.default
    def _index(self) -> Mapping[str, str]:
        return _by_normal_name(*self.fields)

    def __contains__(self, name: str) -> bool:
        return normal_name(name) in self._names or normal_name(name) in self.repeats

    @property
    def at_home(self) -> "Row":
        """The row with a path that starts from the folder in which its task works."""
        return self if self.home is None else self.with_cells({"path": self.home.path})

    def text(self, name: str) -> str:
        """Return a field as text, or "" if the row has no such field."""
        return as_text(self[name]) if name in self else ""

    def with_cells(self, cells: Mapping[str, str]) -> "Row":
        """Return a copy of the row, with other values in some fields."""
        changed = {self._names.get(normal_name(name), name): text for name, text in cells.items()}
        return attrs.evolve(self, fields={**self.fields, **changed})

    def masked(self, masker: Masker) -> "Row":
        """Return the row with its secrets masked, to be shown and written to the output."""
        fields = masker.data(self.fields)
        return self if fields is self.fields else attrs.evolve(self, fields=fields)

    def explain_stray(self) -> str | None:
        """Say what the row seems to be, if the row does not look like a task at all."""
        first = next(filter(None, map(as_text, self.fields.values())), "")[:_LONGEST_LABEL]
        if FENCE.fullmatch(first):
            return "The row is a Markdown fence: keep only the table in the file"
        if _TOTALS.fullmatch(first):
            return "The row looks like a row of totals: delete it from the file"
        return None

    def __getitem__(self, name: str) -> Any:
        wanted = normal_name(name)
        if wanted in self._names:
            if len(self._names) < len(self.fields):
                self._require_one_spelling(wanted)
            return self.fields[self._names[wanted]]
        if wanted in self.repeats:
            return ", ".join(filter(None, (self.fields[each] for each in self.repeats[wanted])))
        known = ", ".join(list(self.fields)[:20])
        raise InputError(f"row {self.number} has no field {name!r}, only: {known}")

    def _require_one_spelling(self, wanted: str) -> None:
        first, *others = (name for name in self.fields if normal_name(name) == wanted)
        if others:
            raise InputError(f"row {self.number} has both {first!r} and {others[0]!r}; rename one")
