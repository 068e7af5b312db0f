"""Results as lines of JSON or CSV."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, Protocol

import attrs

from .._result import Result
from ._row import Row
from ._template import as_text

_OWN_COLUMNS: Final = (
    *("state", "stop_reason", "output", "error", "branch", "changes", "cost", "tokens", "model"),
    *("attempts", "id"),
)
# A spreadsheet would run these.
_FORMULA: Final = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")
_OUR_FIRST_LINE: Final = re.compile(rb'\{"id": "\w+", "task": |.*state.stop_reason.')


class Layout(Protocol):
    def line(self, result: Result[Any], row: Row) -> str: ...


class JsonLines:
    def line(self, result: Result[Any], row: Row) -> str:
        fields = {**_fields(result), "input": row.fields}
        return json.dumps(fields, default=_fields) + "\n"


class Csv:
    """The input's columns, a column for each field of a typed answer, and then the result's."""

    def __init__(self, rows: Sequence[Row], schema: Mapping[str, Any] | None) -> None:
        self._inputs = list(dict.fromkeys(name for row in rows for name in row.fields))
        self._answers = list((schema or {}).get("properties", ()))
        later = [*(f"answer.{name}" for name in self._answers), *_OWN_COLUMNS]
        first = [f"input.{name}" if name.lower() in later else name for name in self._inputs]
        self._header = _record([*first, *later])

    def line(self, result: Result[Any], row: Row) -> str:
        answer = result.answer if isinstance(result.answer, dict) else {}
        changes = result.changes
        own = [
            *(result.state, result.stop_reason, result.output, result.error),
            *((changes.branch, changes.summary) if changes else (None, None)),
            *(f"{result.usage.cost:.6f}", result.usage.total_tokens, result.model),
            *(len(result.attempts), result.id),
        ]
        header, self._header = self._header, ""
        inputs = map(row.fields.get, self._inputs)
        return header + _record([*inputs, *map(answer.get, self._answers), *own])


def is_our_output(first_line: bytes) -> bool:
    return _OUR_FIRST_LINE.match(first_line) is not None


def _fields(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False)


def _record(values: Sequence[object]) -> str:
    texts = [as_text(value).replace("\0", "\ufffd") for value in values]
    csv.writer(line := io.StringIO()).writerow(
        "'" * (not isinstance(value, float) and bool(_FORMULA.match(text))) + text
        for value, text in zip(values, texts, strict=True)
    )
    return line.getvalue()
