"""Reading task files, as people and spreadsheets save them. Every function here may block."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Final, Literal

from . import _csv
from ._row import FENCE, InputError, MissingFieldError, Row, normal_name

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
_ARCHIVES: Final = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")
_GZIP_START: Final = b"\x1f\x8b"
_OPENING_FENCE: Final = re.compile(r"\s*(?P<marks>`{3,}|~{3,})[\w ]*\n")
_STARTS_AS_JSON: Final = re.compile(r'\s*(\[\s*)?\{\s*"')
_STARTS_AS_ARRAY: Final = re.compile(r"\s*\[")


def read_rows(
    source: str | os.PathLike[str] | BinaryIO,
    fields: Collection[str],
    *,
    format: Format | None = None,
) -> list[Row]:
    """Read a whole UTF-8 file of JSON Lines, CSV or plain lines, which may be packed with gzip.

    Args:
        fields: The fields that every row needs. A CSV's header is found by these names. A file of
            plain lines can give only one field, and each line is that field's value.
        format: By default, the format is told from the file's name, or else from its first lines.

    Raises:
        InputError: The message names the row, if one row is to blame.
    """
    if isinstance(source, str | os.PathLike):
        suffix = Path(Path(source).name.lower().removesuffix(".gz")).suffix
        if suffix in _WORKBOOKS:
            raise InputError("this is a workbook; save its sheet as CSV in UTF-8")
        if suffix in _ARCHIVES:
            raise InputError("this is an archive; unpack it, or pack the one file with gzip")
        try:
            with open(source, "rb") as stream:
                return read_rows(stream, fields, format=format or _SUFFIXES.get(suffix))
        except OSError as error:
            raise InputError(error.strerror or str(error)) from None
    text = _without_fence(_decode(_unpack(source.read(MAX_BYTES + 1))))
    if format == "jsonl" or (format is None and _STARTS_AS_JSON.match(text)):
        return list_within_limit(_json_rows(text, fields))
    if format == "csv" or (format is None and _csv.has_header(text, fields)):
        return list_within_limit(_csv.rows(text, fields))
    return list_within_limit(_plain_rows(text, fields))


def _unpack(data: bytes) -> bytes:
    """Return the contents of gzip data, to just past the limit. Other data is returned as it is."""
    if not data.startswith(_GZIP_START) or len(data) > MAX_BYTES:
        return data
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            return stream.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"it is a gzip file that is damaged or cut short: {error}") from None


def _without_fence(text: str) -> str:
    """Blank out a Markdown fence around the whole text, as an answer in a chat has."""
    start = _OPENING_FENCE.match(text)
    if start is None:
        return text
    inside, _, last_line = text[start.end() :].rstrip().rpartition("\n")
    if last_line.strip() != start["marks"]:
        return text
    return "\n" * start[0].count("\n") + inside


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


def list_within_limit(rows: Iterable[Row]) -> list[Row]:
    """Return the rows as a list, or raise `InputError` if a batch may not have so many."""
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
        if FENCE.fullmatch(text):
            raise InputError(f"row {first_line} is a Markdown fence: keep only the JSON") from None
        raise InputError(
            f"row {first_line + error.lineno - 1} is not JSON: {error.msg} at column "
            f"{error.colno}. Write one whole object on each line, or one array"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"row {first_line} cannot be read: {error}") from None
