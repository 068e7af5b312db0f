"""Reading task files, as people and spreadsheets save them. Every function here may block."""

import glob
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Final, Literal

from . import _csv
from ._row import InputError, MissingFieldError, Row, normal_name

MAX_BYTES: Final = 256 * 1024 * 1024
MAX_ROWS: Final = 250_000

Format = Literal["jsonl", "csv", "lines"]
_SUFFIXES: Final[dict[str, Format]] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_WORKBOOKS: Final = (".xlsx", ".xls", ".ods", ".numbers")
_STARTS_AS_JSON: Final = re.compile(r'\s*(\[\s*)?\{\s*"')
_STARTS_AS_ARRAY: Final = re.compile(r"\s*\[")


def read_rows(
    source: str | os.PathLike[str] | BinaryIO,
    fields: Collection[str] = ("prompt",),
    *,
    format: Format | None = None,
) -> list[Row]:
    """Read a whole UTF-8 file of JSON Lines, CSV or plain lines. This blocks.

    Args:
        fields: The fields that every row needs. A CSV's header is found by these names. A file of
            plain lines can give only one field, and each line is that field's value.
        format: By default, the format is told from the file's name, or else from its first lines.

    Raises:
        InputError: The message names the row, if one row is to blame.
    """
    if isinstance(source, str | os.PathLike):
        suffix = Path(source).suffix.lower()
        if suffix in _WORKBOOKS:
            raise InputError("this is a workbook; save its sheet as CSV in UTF-8")
        try:
            with open(source, "rb") as stream:
                return read_rows(stream, fields, format=format or _SUFFIXES.get(suffix))
        except OSError as error:
            raise InputError(error.strerror or str(error)) from None
    text = _decode(source.read(MAX_BYTES + 1))
    if format == "jsonl" or (format is None and _STARTS_AS_JSON.match(text)):
        return _list_within_limit(_json_rows(text, fields))
    if format == "csv" or (format is None and _csv.has_header(text, fields)):
        return _list_within_limit(_csv.rows(text, fields))
    return _list_within_limit(_plain_rows(text, fields))


def glob_rows(patterns: Sequence[str], folder: Path) -> list[Row]:
    """Return a row with the field `path` for each file that matches any of the patterns."""
    paths: dict[str, None] = {}
    for pattern in patterns:
        found = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
        files = (path for path in found if (folder / path).is_file())
        matches = sorted(islice(files, MAX_ROWS + 1))
        if not matches:
            raise InputError(f"no file in {folder} matches {pattern!r}")
        # A command would take a name that starts with a dash for an option.
        paths |= dict.fromkeys(f"./{path}" if path.startswith("-") else path for path in matches)
    rows = (Row(number, {"path": path}, name=path) for number, path in enumerate(paths, 1))
    return _list_within_limit(rows)


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"it is over {MAX_BYTES // 2**20} MiB; split it")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"row {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError("it has NUL bytes, so it is not text in UTF-8; save it as that")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _list_within_limit(rows: Iterator[Row]) -> list[Row]:
    listed = list(islice(rows, MAX_ROWS + 1))
    if len(listed) > MAX_ROWS:
        raise InputError(f"it has over {MAX_ROWS:,} rows; split it")
    return listed


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    # `splitlines` would also split at characters that JSON leaves unescaped.
    for number, match in enumerate(re.finditer(r"(?m)^.*$", text), 1):
        line = match[0].lstrip("\ufeff").strip()
        if line:
            yield number, line


def _plain_rows(text: str, fields: Collection[str]) -> Iterator[Row]:
    if len({normal_name(name) for name in fields}) != 1:
        raise MissingFieldError(
            f"a plain line is one field, and these are needed: {', '.join(fields)}. "
            "For CSV, name them in its first line"
        )
    return (Row(number, {next(iter(fields)): line}) for number, line in _lines(text))


def _json_rows(text: str, fields: Collection[str]) -> Iterator[Row]:
    values: Iterator[tuple[int, Any]]
    if _STARTS_AS_ARRAY.match(text):
        values = enumerate(_parse_json(text, 1), 1)
    else:
        values = ((number, _parse_json(line, number)) for number, line in _lines(text))
    for number, value in values:
        if isinstance(value, str) and len(fields) == 1:
            value = {next(iter(fields)): value}
        if not isinstance(value, dict):
            raise InputError(f'row {number} is not a JSON object, like {{"prompt": "..."}}')
        if value:
            yield Row(number, value)


def _parse_json(text: str, first_line: int) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            raise ValueError("an object has the same name twice")
        return members

    try:
        return json.loads(text, object_pairs_hook=no_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"row {first_line + error.lineno - 1} is not JSON: {error.msg} at column "
            f"{error.colno}. Write one whole object on each line, or one array"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"row {first_line} cannot be read: {error}") from None
