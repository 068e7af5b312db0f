"""Checking whether a resume would lose anything by overwriting its old output. All of it blocks."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from ..store._decoding import decode_result
from ..store._encoding import encode
from ..store._reader import Reader
from ._output import LOCATION_COLUMNS, Csv, JsonLines
from ._row import Row

# A resume may write other values for these fields than the first run did.
_REWRITTEN_FIELDS: Final = ("resumed", "stored", "store_error", "changes", "attempts", "task")
_REWRITTEN_PATHS: Final = ", ".join(f"'$.{name}'" for name in _REWRITTEN_FIELDS)
# This gives a line's input, if the rest of the line has the same text as its stored result.
# SQLite cannot parse all that Python writes, such as NaN, and only `CASE` keeps tests in order.
_INPUT_OF_UNCHANGED_LINE: Final = f"""
SELECT json_extract(?1, '$.input') FROM results
WHERE child = CASE WHEN json_valid(?1) THEN json_extract(?1, '$.id') END
AND CASE WHEN json_valid(?1) AND json_valid(result) THEN
    json_type(?1, '$.input') = 'object'
    AND json_remove(?1, '$.input', {_REWRITTEN_PATHS}) = json_remove(result, {_REWRITTEN_PATHS})
END
"""


def is_safe_to_overwrite(
    output: Path, layout: Csv | JsonLines, rows: Sequence[Row], reader: Reader
) -> bool:
    """Whether each record of the output is only one of `rows` with a result that the store has."""
    csv.field_size_limit(max(csv.field_size_limit(), output.stat().st_size))
    try:
        with output.open(encoding="utf-8", newline="") as stream:
            if isinstance(layout, Csv):
                return _csv_is_reproducible(csv.reader(stream, strict=True), layout, rows, reader)
            return _json_is_reproducible(stream, rows, reader)
    except (ValueError, csv.Error, RecursionError):
        return False


def _csv_is_reproducible(
    records: Iterator[list[str]], layout: Csv, rows: Sequence[Row], reader: Reader
) -> bool:
    header = next(records, [])
    # Later releases only add columns, so an old header is the start of today's header.
    if "id" not in header or header != layout.header[: len(header)]:
        return False
    inputs = {tuple(layout.input_cells(row)) for row in rows}
    width = len(next(iter(inputs)))
    for record in records:
        if len(record) != len(header) or tuple(record[:width]) not in inputs:
            return False
        text = _stored_text(reader, record[header.index("id")])
        if text is None:
            return False
        result = reader.decode(text, decode_result)
        cells = zip(header[width:], record[width:], layout.result_cells(result), strict=False)
        if any(old != new and name not in LOCATION_COLUMNS for name, old, new in cells):
            return False
    return True


def _json_is_reproducible(lines: Iterator[str], rows: Sequence[Row], reader: Reader) -> bool:
    inputs = {encode(row.fields) for row in rows}
    for line in lines:
        if _input_of_unchanged_line(reader, line) in inputs:
            continue
        record = json.loads(line)
        if not isinstance(record, dict) or encode(record.pop("input", None)) not in inputs:
            return False
        text = _stored_text(reader, record.get("id"))
        if text is None:
            return False
        # A record that another version wrote may have fields that only decoding adds to a result.
        if not _has_all(reader.decode(text, dict), record):
            written = JsonLines().line(reader.decode(text, decode_result), rows[0])
            if not _has_all(json.loads(written), record):
                return False
    return True


def _input_of_unchanged_line(reader: Reader, line: str) -> str | None:
    """Have SQLite recognise a line that nobody has touched, which is faster than to decode it."""
    if "\0" in line:  # SQLite would ignore the rest of the line.
        return None
    found = reader.execute(_INPUT_OF_UNCHANGED_LINE, [line]).fetchone()
    return found[0] if found else None


def _has_all(stored: Mapping[str, Any], record: Mapping[str, Any]) -> bool:
    return all(
        name in stored and stored[name] == value
        for name, value in record.items()
        if name not in _REWRITTEN_FIELDS
    )


def _stored_text(reader: Reader, child_id: Any) -> str | None:
    is_id = isinstance(child_id, str) and child_id.isascii()
    return reader.result_text(child_id) if is_id else None
