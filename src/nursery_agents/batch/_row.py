"""One row of a task file."""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from .._secrets.masker import Masker


class InputError(ValueError):
    """A task file cannot be used. The message tells the user why."""


class MissingFieldError(InputError):
    """A task file has no column for a field that every row needs."""


def normal_name(name: str) -> str:
    """Return a field's name in lower case, with one underscore between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def as_text(value: object) -> str:
    """Return a cell's value as text: "" for None, and JSON for anything else but a str."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


@attrs.frozen
class Row:
    """The fields of one row of a task file.

    `row[name]` finds a field by its `normal_name`, and raises `InputError` if there is none.

    Attributes:
        number: The row's line in the file or, in CSV, its number as a spreadsheet counts.
        fields: The values, under the names that the file gives them.
        name: What people call the row if it has no key. Only a row from `--glob` has a name.
    """

    number: int
    fields: Mapping[str, Any]
    name: str | None = None
    _names: dict[str, str] = attrs.field(init=False, repr=False, eq=False)

    @_names.default
    def _index(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in self.fields:
            first_spelling = names.setdefault(normal_name(name), name)
            if first_spelling != name:
                raise InputError(f"row {self.number} has both {first_spelling!r} and {name!r}")
        return names

    def __contains__(self, name: str) -> bool:
        return normal_name(name) in self._names

    def text(self, name: str) -> str:
        """Return a field as text, or "" if the row has no such field."""
        return as_text(self[name]) if name in self else ""

    def with_cells(self, cells: Mapping[str, str]) -> "Row":
        """Return a copy of the row, with other values in some fields."""
        changed = {self._names[normal_name(name)]: text for name, text in cells.items()}
        return attrs.evolve(self, fields={**self.fields, **changed})

    def masked(self, masker: Masker) -> "Row":
        """Return the row with its secrets masked, to be shown and written to the output."""
        fields = masker.data(self.fields)
        return self if fields is self.fields else attrs.evolve(self, fields=fields)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            known = ", ".join(list(self.fields)[:20])
            raise InputError(f"row {self.number} has no field {name!r}, only: {known}")
        return self.fields[self._names[normal_name(name)]]
