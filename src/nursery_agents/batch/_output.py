"""Results as lines of JSON or CSV."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final

import attrs

from .._values.result import Changes, Result
from ._row import Row, as_text

_OWN_COLUMNS: Final = (
    *("state", "stop_reason", "output", "error", "branch", "changes", "cost", "tokens", "model"),
    *("attempts", "id"),
)
_WORKTREE_COLUMNS: Final = ("changes.commit", "changes.refs", "changes.folder", "changes.note")
# These say where the work is, which may have changed since the result was stored.
PLACE_COLUMNS: Final = ("branch", *_WORKTREE_COLUMNS)
# A spreadsheet would run these.
_FORMULA: Final = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")
_OUR_FIRST_LINE: Final = re.compile(rb'\{"id": "\w+", "task": |.*state.stop_reason.')


class JsonLines:
    def line(self, result: Result[Any], row: Row) -> str:
        fields = {**_fields(result), "input": row.fields}
        return json.dumps(fields, default=_fields) + "\n"


class Csv:
    """The input's columns, a column for each field of a typed answer, and then the result's."""

    def __init__(
        self, rows: Sequence[Row], schema: Mapping[str, Any] | None, *, has_worktrees: bool
    ) -> None:
        self._inputs = list(dict.fromkeys(name for row in rows for name in row.fields))
        self._answers = list((schema or {}).get("properties", ()))
        self._has_worktrees = has_worktrees
        later = [*(f"answer.{name}" for name in self._answers), *_OWN_COLUMNS]
        later += _WORKTREE_COLUMNS if has_worktrees else ()
        first = [f"input.{name}" if name.lower() in later else name for name in self._inputs]
        self.header = _cells([*first, *later])
        self._has_begun = False

    def line(self, result: Result[Any], row: Row) -> str:
        records = [[*self.input_cells(row), *self.result_cells(result)]]
        csv.writer(text := io.StringIO()).writerows(
            records if self._has_begun else [self.header, *records]
        )
        self._has_begun = True
        return text.getvalue()

    def input_cells(self, row: Row) -> list[str]:
        return _cells([*map(row.fields.get, self._inputs)])

    def result_cells(self, result: Result[Any]) -> list[str]:
        answer = result.answer if isinstance(result.answer, dict) else {}
        changes = result.changes or Changes(base="")
        own: list[object] = [
            *(result.state, result.stop_reason, result.output, result.error),
            *(changes.branch, changes.summary if result.changes else None),
            *(f"{result.usage.cost:.6f}", result.usage.total_tokens, result.model),
            *(len(result.attempts), result.id),
        ]
        if self._has_worktrees:
            own += [changes.commit, " ".join(changes.refs), changes.folder, changes.error]
        return _cells([*map(answer.get, self._answers), *own])


def is_our_output(first_line: bytes) -> bool:
    return _OUR_FIRST_LINE.match(first_line) is not None


def _fields(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False)


def _cells(values: Sequence[object]) -> list[str]:
    texts = [as_text(value).replace("\0", "\ufffd") for value in values]
    return [
        f"'{text}" if not isinstance(value, float) and _FORMULA.match(text) else text
        for value, text in zip(values, texts, strict=True)
    ]
