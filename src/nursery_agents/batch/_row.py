"""One row of a task file."""

import re
from collections.abc import Mapping
from typing import Any

import attrs


class InputError(ValueError):
    """A task file cannot be used, as the message says."""


class MissingFieldError(InputError):
    """No row can have a field that is needed."""


def normal(name: str) -> str:
    """A field's name, whatever its letter case and whatever joins its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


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

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            known = ", ".join(list(self.fields)[:20])
            raise InputError(f"row {self.number} has no field {name!r}, only: {known}")
        return self.fields[self._names[normal(name)]]
