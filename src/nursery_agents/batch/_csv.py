"""Reading CSV with any usual separator. The header is found by the fields that it must name."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Final, NamedTuple

from .._util.text import one_line
from ._row import InputError, MissingFieldError, Row, normal_name

_SEPARATORS: Final = ",;\t|"
_NO_SEPARATOR: Final = "\0"  # This is for a file of one column, in which nobody quotes a comma.
_SEARCHED_ROWS: Final = 50
_SEARCHED_CHARS: Final = 1024 * 1024


class _Header(NamedTuple):
    """A row that may be the header.

    Attributes:
        number: The row's number, counted from 1.
        is_first: Whether all the rows before this row are empty.
    """

    number: int
    separator: str
    cells: list[str]
    is_first: bool

    @property
    def width(self) -> int:
        """How many cells are not empty."""
        return len([cell for cell in self.cells if cell])


def has_header(text: str, fields: Collection[str]) -> bool:
    """Whether the text is CSV with a header that names `fields`.

    A header of one cell counts only on the first line, because a later line of a plain list may
    happen to be a field's name.
    """
    header = _find_header(text, fields)
    return header is not None and (header.is_first or header.width > 1)


def rows(text: str, fields: Collection[str]) -> Iterator[Row]:
    """Yield the rows below the header, without empty rows and repeats of the header."""
    if not text.strip():
        return
    header = _find_header(text, fields)
    if header is None:
        first = one_line(text.strip().partition("\n")[0], 100)
        noun = "columns" if len(fields) > 1 else "column"
        raise MissingFieldError(
            f"no header names the {noun} {', '.join(map(repr, fields))}. Its first line is: {first}"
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
            columns = zip(names, header.cells, cells, strict=False)
            yield Row(number, {name: cell for name, title, cell in columns if title or cell})


def _names(header: _Header) -> list[str]:
    """Name each column up to the last titled column. An untitled column is named by its number."""
    last = max(column for column, cell in enumerate(header.cells, 1) if cell)
    names = [cell or f"column {column}" for column, cell in enumerate(header.cells[:last], 1)]
    seen: set[str] = set()
    for name in names:
        if normal_name(name) in seen:
            raise InputError(f"row {header.number} names the column {name!r} twice")
        seen.add(normal_name(name))
    return names


def _find_header(text: str, fields: Collection[str]) -> _Header | None:
    """Return the widest row that names all of `fields`, under any separator.

    The first such row may be a title above the header that happens to be a field's name.
    """
    wanted = set(map(normal_name, fields))
    candidates = []
    for separator in _SEPARATORS:
        records = _records(text[:_SEARCHED_CHARS], separator)
        filled = ((number, cells) for number, cells in records if any(cells))
        with suppress(InputError):
            for index, (number, cells) in enumerate(islice(filled, _SEARCHED_ROWS)):
                if wanted <= set(map(normal_name, cells)):
                    used = separator if len(cells) > 1 else _NO_SEPARATOR
                    candidates.append(_Header(number, used, cells, is_first=index == 0))
    return max(candidates, key=lambda row: (row.width, -row.number, len(row.cells)), default=None)


def _records(
    text: str, separator: str, strict_after: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and cells. A stray quote is an error after row `strict_after`.

    A title above the header may have stray quotes. In a row of data, a stray quote would swallow
    the rows after it.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text)
    number = 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        while (cells := next(reader, None)) is not None:
            number += 1
            yield number, [cell.lstrip("\ufeff").strip() for cell in cells]
            if number == strict_after:
                reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        raise InputError(
            f"row {number + 1} has a double quote that does not close at the end of its cell. "
            'Quote the whole cell, and write "" for a quote inside it'
        ) from None
