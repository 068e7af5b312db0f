"""Reading CSV with any usual separator. The header is found by the fields that it must name."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice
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
    names, repeats = _names(header.cells)
    for number, cells in _records(text, header.separator, strict_after=header.number):
        if number > header.number and any(cells) and cells != header.cells:
            if any(cells[len(names) :]):
                raise InputError(
                    f"row {number} has more cells than the header in row {header.number}; "
                    f"put a value with {header.separator!r} in it in double quotes"
                )
            cells += [""] * (len(names) - len(cells))
            columns = zip(names, header.cells, cells, strict=False)
            values = {name: cell for name, title, cell in columns if title or cell}
            yield Row(number, values, repeats=repeats)


def _names(titles: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Return a name for each column up to the last titled column, and `Row.repeats`.

    An untitled column is named by its number. Columns that share a title are numbered from 1.
    """
    last = max(column for column, title in enumerate(titles, 1) if title)
    names = [title or f"column {column}" for column, title in enumerate(titles[:last], 1)]
    taken = set(map(normal_name, names))
    numbers = {title: count(1) for title, times in Counter(names).items() if times > 1}
    repeats: dict[str, list[str]] = {}
    for index, title in enumerate(names):
        if title in numbers:
            numbered = (f"{title} {number}" for number in numbers[title])
            names[index] = next(each for each in numbered if normal_name(each) not in taken)
            taken.add(normal_name(names[index]))
            repeats.setdefault(normal_name(title), []).append(names[index])
    return names, repeats


def _names_all(cells: list[str], wanted: set[str]) -> bool:
    """Whether a header with these cells would give each row the `wanted` fields."""
    _, repeats = _names(cells)
    return wanted <= set(map(normal_name, chain(cells, *repeats.values())))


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
                if _names_all(cells, wanted):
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
    read = partial(csv.reader, lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in chain(islice(read(), strict_after), read(strict=True)):
            number += 1
            yield number, [cell.lstrip("\ufeff").strip() for cell in cells]
    except csv.Error:
        raise InputError(
            f"row {number + 1} has a double quote that does not close at the end of its cell. "
            'Quote the whole cell, and write "" for a quote inside it'
        ) from None
