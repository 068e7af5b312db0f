"""Formatting a batch's results as JSON Lines or CSV."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final

from .._values.result import Result
from ..store._encoding import fields_of
from ._row import Row, as_text

_RESULT_COLUMNS: Final = (
    *("state", "stop_reason", "output", "error", "branch", "changes", "cost", "tokens", "model"),
    *("attempts", "id"),
)
_WORKTREE_COLUMNS: Final = ("changes.commit", "changes.refs", "changes.folder", "changes.note")
# These columns say where the work is, which may have changed since the result was stored.
LOCATION_COLUMNS: Final = ("branch", *_WORKTREE_COLUMNS)
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA: Final = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")
_OUR_JSON: Final = re.compile(rb'\{"id": "\w+", "task": ')
# A column's title may have a line break inside quotes, and a spreadsheet may change the separator.
_FIRST_RECORD: Final = re.compile(rb'(?:[^"\n]+|"[^"]*"?)*+')
_OUR_COLUMNS: Final = re.compile(rb'state"?."?stop_reason"?.')
_encode: Final = json.JSONEncoder(default=fields_of, check_circular=False).encode


class JsonLines:
    """The JSON Lines layout: each line has a result's fields, and its row under "input"."""

    def line(self, result: Result[Any], row: Row) -> str:
        """Return the line for one result."""
        return _encode({**fields_of(result), "input": row.fields}) + "\n"


class Csv:
    """The CSV layout: the input's columns, a typed answer's fields, and then the result's columns.

    Attributes:
        header: The names of the columns. An input column whose name is taken starts with "input.".
    """

    def __init__(
        self,
        rows: Sequence[Row],
        schema: Mapping[str, Any] | None,
        *,
        has_worktrees: bool,
        has_harnesses: bool,
    ) -> None:
        self._inputs = list(dict.fromkeys(name for row in rows for name in row.fields))
        self._answers = list((schema or {}).get("properties", ()))
        # Each is a key of `Result.to_dict`. A new column comes last, so that older ones stay put.
        of_worktrees = _WORKTREE_COLUMNS if has_worktrees else ()
        of_harnesses = ("harness",) if has_harnesses else ()
        self._columns = [*_RESULT_COLUMNS, *of_worktrees, "provider_error", *of_harnesses]
        later = [*(f"answer.{name}" for name in self._answers), *self._columns]
        first = [f"input.{name}" if name.lower() in later else name for name in self._inputs]
        self.header = _cells([*first, *later])
        self._has_written_header = False

    def line(self, result: Result[Any], row: Row) -> str:
        """Return the record for one result. The first call puts the header before the record."""
        text = io.StringIO()
        writer = csv.writer(text)
        if not self._has_written_header:
            writer.writerow(self.header)
        writer.writerow([*self.input_cells(row), *self.result_cells(result)])
        self._has_written_header = True
        return text.getvalue()

    def input_cells(self, row: Row) -> list[str]:
        """Return the cells of a record that repeat the input's row."""
        return _cells([*map(row.fields.get, self._inputs)])

    def result_cells(self, result: Result[Any]) -> list[str]:
        """Return the cells of a record that follow the input's cells."""
        answer = result.answer if isinstance(result.answer, dict) else {}
        fields = {**result.to_dict(), "cost": f"{result.usage.cost:.6f}"}
        return _cells([*map(answer.get, self._answers), *(fields[name] for name in self._columns)])


def is_our_output(start: bytes) -> bool:
    """Whether a file that starts with these bytes looks like a batch's output, in either layout."""
    header = _FIRST_RECORD.match(start)
    return bool(_OUR_JSON.match(start) or (header and _OUR_COLUMNS.search(header[0])))


def _cells(values: Sequence[object]) -> list[str]:
    """Return the values as valid text, with no NUL and a quote before each would-be formula."""
    encoded = (as_text(value).encode(errors="backslashreplace") for value in values)
    texts = [data.decode().replace("\0", "\ufffd") for data in encoded]
    return [
        f"'{text}" if not isinstance(value, float) and _FORMULA.match(text) else text
        for value, text in zip(values, texts, strict=True)
    ]
