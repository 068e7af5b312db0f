"""Reading the fields of the JSON objects that other programs send, and encoding our own."""

import json
from typing import Any, TypeVar

Record = dict[str, Any]
_T = TypeVar("_T")


def field(record: Record, name: str, default: _T) -> _T:
    """Return `record[name]`, which must have the type of `default` unless it is missing or null."""
    value = record.get(name)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise TypeError(f"{name!r} is not a {type(default).__name__}")
    return value


def object_at(record: Record, *path: str) -> Record:
    """Return the object below these names, which is empty if one of the names is missing."""
    for name in path:
        record = field(record, name, {})
    return record


def objects_in(record: Record, name: str) -> list[Record]:
    """Return `record[name]`, which must be a list of objects unless it is missing or null."""
    items: list[Record] = field(record, name, [])
    if not all(isinstance(item, dict) for item in items):
        raise TypeError(f"{name!r} is not a list of objects")
    return items


def amount(record: Record, name: str) -> float:
    """Return `record[name]`, which must be a finite number that is not negative. Default: 0."""
    value = record.get(name) or 0
    if not isinstance(value, int | float) or not 0 <= value < 2**53:
        raise TypeError(f"{name!r} is not an amount")
    return float(value)


def encode_line(record: Record) -> bytes:
    """Return a record as one line of JSON."""
    # backslashreplace writes a lone surrogate as the same escape that JSON uses.
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"
