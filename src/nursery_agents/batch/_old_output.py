"""Checking whether a resume would lose anything by overwriting its old output. All of it blocks."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from ..store._decoding import decode_result
from ..store._reader import Reader
from ._output import LOCATION_COLUMNS, Csv, JsonLines
from ._row import Row

# A resume may write other values for these fields than the first run did.
_REWRITTEN_FIELDS: Final = ("resumed", "stored", "store_error", "changes", "attempts", "task")


def is_safe_to_overwrite(
    output: Path, layout: Csv | JsonLines, rows: Sequence[Row], reader: Reader
) -> bool:
    """Whether each record of the output is only one of `rows` with a result that the store has."""
    csv.field_size_limit(max(csv.field_size_limit(), output.stat().st_size))
    try:
        with output.open(encoding="utf-8", newline="") as stream:
            if isinstance(layout, Csv):
                return _csv_is_reproducible(csv.reader(stream, strict=True), layout, rows, reader)
            return _json_is_reproducible(map(json.loads, stream), rows, reader)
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


def _json_is_reproducible(records: Iterator[Any], rows: Sequence[Row], reader: Reader) -> bool:
    inputs = {json.dumps(row.fields) for row in rows}
    for record in records:
        if not isinstance(record, dict) or json.dumps(record.pop("input", None)) not in inputs:
            return False
        text = _stored_text(reader, record.get("id"))
        if text is None:
            return False
        # A record that another version wrote may have fields that only decoding adds to a result.
        if not _has_all(reader.decode(text, dict), record):
            line = JsonLines().line(reader.decode(text, decode_result), rows[0])
            if not _has_all(json.loads(line), record):
                return False
    return True


def _has_all(stored: Mapping[str, Any], record: Mapping[str, Any]) -> bool:
    return all(
        name in stored and stored[name] == value
        for name, value in record.items()
        if name not in _REWRITTEN_FIELDS
    )


def _stored_text(reader: Reader, child_id: Any) -> str | None:
    is_id = isinstance(child_id, str) and child_id.isascii()
    return reader.result_text(child_id) if is_id else None
