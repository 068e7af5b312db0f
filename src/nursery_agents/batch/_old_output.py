"""Whether a batch's old output has anything that a new one could not have. All of this blocks."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from .._values.result import Result
from ..store._reader import Reader
from ._output import PLACE_COLUMNS, Csv, JsonLines
from ._row import Row

# A resume rewrites these in a stored result.
_RESTATED: Final = ("resumed", "stored", "store_error", "changes", "attempts", "task")


def is_dispensable(
    output: Path, layout: Csv | JsonLines, rows: Sequence[Row], reader: Reader
) -> bool:
    """Whether each record is a stored result beside one of `rows`, and nothing else."""
    csv.field_size_limit(max(csv.field_size_limit(), output.stat().st_size))
    try:
        with output.open(encoding="utf-8", newline="") as stream:
            if isinstance(layout, Csv):
                return _is_plain_csv(csv.reader(stream, strict=True), layout, rows, reader)
            return _is_plain_json(map(json.loads, stream), rows, reader)
    except (ValueError, csv.Error, RecursionError):
        return False


def _is_plain_csv(
    records: Iterator[list[str]], layout: Csv, rows: Sequence[Row], reader: Reader
) -> bool:
    header = next(records, [])
    if "id" not in header or header != layout.header[: len(header)]:  # Columns are only added.
        return False
    inputs = {tuple(layout.input_cells(row)) for row in rows}
    width = len(next(iter(inputs)))
    for record in records:
        if len(record) != len(header) or tuple(record[:width]) not in inputs:
            return False
        if (result := _stored(reader, record[header.index("id")])) is None:
            return False
        cells = zip(header[width:], record[width:], layout.result_cells(result), strict=False)
        if any(old != new and name not in PLACE_COLUMNS for name, old, new in cells):
            return False
    return True


def _is_plain_json(records: Iterator[Any], rows: Sequence[Row], reader: Reader) -> bool:
    inputs = {json.dumps(row.fields) for row in rows}
    for record in records:
        if not isinstance(record, dict) or json.dumps(record.pop("input", None)) not in inputs:
            return False
        if (result := _stored(reader, record.get("id"))) is None:
            return False
        stored: Mapping[str, Any] = json.loads(JsonLines().line(result, rows[0]))
        if any(
            n not in _RESTATED and (n not in stored or stored[n] != v) for n, v in record.items()
        ):
            return False
    return True


def _stored(reader: Reader, child_id: object) -> Result[Any] | None:
    return reader.result(child_id) if isinstance(child_id, str) and child_id.isascii() else None
