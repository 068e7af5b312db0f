"""Making a row for each file that `--glob` matches. Every function here may block."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Final

from .._workspace.patterns import matches, name_some
from ._row import InputError, Row
from ._rows import MAX_ROWS, list_within_limit

_UNDECODED_BYTE: Final = re.compile("[\udc80-\udcff]")


class Exclusions:
    """The files that a glob leaves out.

    As in `.gitignore`, a pattern with no slash before its end matches a name at any depth, and any
    other pattern starts from the glob's folder. A folder covers all that is in the folder.
    """

    def __init__(self, patterns: Sequence[str], folder: Path, output: Path | None) -> None:
        """`output` is the batch's own output, which a resume must not take for a new row."""
        self._folder = os.path.normpath(folder)
        self._patterns = {pattern: _as_path_pattern(pattern) for pattern in patterns}
        self._used: set[str] = set()
        self._own_files = None if output is None else _own_files(Path(os.path.abspath(output)))

    @property
    def unused(self) -> list[str]:
        """The patterns that have matched no file so far."""
        return [pattern for pattern in self._patterns if pattern not in self._used]

    def cover(self, path: str) -> bool:
        """Whether the file that the glob has matched as `path` is left out."""
        absolute = os.path.normpath(os.path.join(self._folder, path))
        if self._own_files is not None and self._own_files.fullmatch(absolute):
            return True
        if not self._patterns:
            return False
        relative = os.path.relpath(absolute, self._folder)
        matching = [
            given
            for given, pattern in self._patterns.items()
            if matches(pattern, "", absolute if os.path.isabs(pattern) else relative)
        ]
        self._used.update(matching)
        return bool(matching)


def _as_path_pattern(pattern: str) -> str:
    pattern = os.path.expanduser(pattern)
    return pattern if "/" in pattern.rstrip("/") or pattern == ".." else f"**/{pattern}"


def _own_files(output: Path) -> re.Pattern[str]:
    """Return a pattern for the paths of an output, its older copies and its unstored results."""
    stem = re.escape(str(output.with_name(output.stem)))
    return re.compile(rf"{stem}(\.old-\d+)?{re.escape(output.suffix)}(\.unstored)?")


def glob_rows(patterns: Sequence[str], folder: Path, exclusions: Exclusions) -> list[Row]:
    """Return a row with the field `path` for each file that matches any of the patterns."""
    found = (sorted(_find_files(pattern, folder, exclusions)) for pattern in patterns)
    paths = dict.fromkeys(map(as_argument, chain.from_iterable(found)))
    rows = list_within_limit(
        Row(number, {"path": path}, name=path) for number, path in enumerate(paths, 1)
    )
    if not paths:
        raise InputError("every file that it matches is left out by --exclude, or is the output")
    undecoded = [path for path in paths if _UNDECODED_BYTE.search(path)]
    if undecoded:
        names = [os.fsencode(path).decode(errors="backslashreplace") for path in undecoded]
        raise InputError(
            f"an agent cannot be given a name that is not UTF-8: {name_some(names)}. "
            "Rename such a file, or leave it out with --exclude"
        )
    return rows


def as_argument(path: str) -> str:
    """Return a path in a form that no command takes for an option."""
    return f"./{path}" if path.startswith("-") else path


def _find_files(pattern: str, folder: Path, exclusions: Exclusions) -> list[str]:
    """Return the files that match and are not left out, up to one more than a batch may have."""
    found = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    files = (path for path in found if (folder / path).is_file())
    first = next(files, None)
    if first is None:
        raise InputError(f"no file in {folder} matches {pattern!r}")
    return list(islice(filterfalse(exclusions.cover, chain([first], files)), MAX_ROWS + 1))
