"""One row of a task file."""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from .._secrets.masker import Masker


class InputError(ValueError):
    """A task file cannot be used, as the message says."""


class MissingFieldError(InputError):
    """No row can have a field that is needed."""


def normal(name: str) -> str:
    """A field's name, whatever its letter case and whatever joins its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


@attrs.frozen
class Row:
    """`row[name]` finds a field in any letter case, and raises `InputError` if there is none.

    Attributes:
        number: Its line, or its row as a spreadsheet counts.
        fields: Under their names in the file.
    """

    number: int
    fields: Mapping[str, Any]
    _names: dict[str, str] = attrs.field(init=False, repr=False, eq=False)

    @_names.default
    def _index(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in self.fields:
            if (twin := names.setdefault(normal(name), name)) != name:
                raise InputError(f"row {self.number} has both {twin!r} and {name!r}")
        return names

    def __contains__(self, name: str) -> bool:
        return normal(name) in self._names

    def text(self, name: str) -> str:
        """The field as text, which is empty if the row has no such field."""
        return as_text(self[name]) if name in self else ""

    def with_cells(self, cells: Mapping[str, str]) -> "Row":
        """A copy, with other values in some of its fields."""
        changed = {self._names[normal(name)]: text for name, text in cells.items()}
        return Row(self.number, {**self.fields, **changed})

    def masked(self, masker: Masker) -> "Row":
        """The row as it is shown and written to the output."""
        fields = masker.data(self.fields)
        return self if fields is self.fields else Row(self.number, fields)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            known = ", ".join(list(self.fields)[:20])
            raise InputError(f"row {self.number} has no field {name!r}, only: {known}")
        return self.fields[self._names[normal(name)]]
