"""CSV with any usual separator, whose header is found by the names that it must have."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Final, NamedTuple

from .._util.text import one_line
from ._row import InputError, MissingFieldError, Row, normal

_SEPARATORS: Final = ",;\t|"
_NO_SEPARATOR: Final = "\0"  # A lone column, in which nobody quotes a comma.
_SEARCHED_ROWS: Final = 50
_SEARCHED_CHARS: Final = 1024 * 1024


class _Header(NamedTuple):
    number: int
    separator: str
    cells: list[str]
    is_first: bool

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


def has_header(text: str, fields: Collection[str]) -> bool:
    """Among plain lines, a later one that happens to be a field's name is none."""
    header = _find_header(text, fields)
    return header is not None and (header.is_first or header.width > 1)


def rows(text: str, fields: Collection[str]) -> Iterator[Row]:
    if not text.strip():
        return
    if (header := _find_header(text, fields)) is None:
        first = one_line(text.strip().partition("\n")[0], 100)
        raise MissingFieldError(
            f"no header names the column{'s' * (len(fields) > 1)} "
            f"{', '.join(map(repr, fields))}. Its first line is: {first}"
        )
    names = _names(header)
    for number, cells in _records(text, header.separator, strict_after=header.number):
        if number > header.number and any(cells) and cells != header.cells:
            if any(cells[len(names) :]):
                raise InputError(
                    f"row {number} has more cells than the header in row {header.number}; "
                    f"put a value with {header.separator!r} in it in double quotes"
                )
            cells += [""] * (len(names) - len(cells))
            pairs = zip(names, header.cells, cells, strict=False)
            yield Row(number, {name: cell for name, title, cell in pairs if title or cell})


def _names(header: _Header) -> list[str]:
    last = max(place for place, cell in enumerate(header.cells, 1) if cell)
    names = [cell or f"column {place}" for place, cell in enumerate(header.cells[:last], 1)]
    seen: set[str] = set()
    for name in names:
        if normal(name) in seen:
            raise InputError(f"row {header.number} names the column {name!r} twice")
        seen.add(normal(name))
    return names


def _find_header(text: str, fields: Collection[str]) -> _Header | None:
    """The widest row with all of `fields`, since a title may be one of those words."""
    wanted, found = set(map(normal, fields)), []
    for separator in _SEPARATORS:
        filled = (each for each in _records(text[:_SEARCHED_CHARS], separator) if any(each[1]))
        with suppress(InputError):
            for place, (number, cells) in enumerate(islice(filled, _SEARCHED_ROWS)):
                if wanted <= set(map(normal, cells)):
                    used = separator if len(cells) > 1 else _NO_SEPARATOR
                    found.append(_Header(number, used, cells, is_first=place == 0))
    return max(found, key=lambda h: (h.width, -h.number, len(h.cells)), default=None)


def _records(
    text: str, separator: str, strict_after: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """A title may have stray quotes. In a row, one would swallow the rows after it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines, number = io.StringIO(text), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        while (cells := next(reader, None)) is not None:
            yield (number := number + 1), [cell.lstrip("\ufeff").strip() for cell in cells]
            if number == strict_after:
                reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        raise InputError(
            f"row {number + 1} has a double quote that does not close at the end of its cell. "
            'Quote the whole cell, and write "" for a quote inside it'
        ) from None
