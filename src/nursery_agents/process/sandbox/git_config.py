"""Reading git's config files without git, whose start would cost too much. This may block."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

_MAX_BYTES: Final = 16 * 1024 * 1024
_MAX_FILES: Final = 100
_QUOTED: Final = r'"(?:[^"\\\n]|\\.)*"'
_ENTRY: Final = re.compile(
    rf"""[#;][^\n]*
    | \[ (?P<section>[\w-]+) (?:[^\]"\n]|{_QUOTED})* \]
    | (?P<key>[A-Za-z][\w-]*) [ \t]* = (?P<value>(?:[^"\\\n#;]|\\.|{_QUOTED})*)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES: Final = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Config(NamedTuple):
    """Some config files with all that they include, whether or not an include's condition holds.

    Attributes:
        files: All the files, of which some may not exist.
        values: Each value of a setting, by its name in lower case and without a subsection.
    """

    files: list[Path]
    values: dict[str, list[str]]


def read_config(files: Iterable[Path]) -> Config:
    config = Config([*files], defaultdict(list))
    for file in config.files:  # The list grows with each include.
        for name, value in read_settings(file):
            config.values[name].append(value)
            if name in ("include.path", "includeif.path") and value:
                included = file.parent / os.path.expanduser(value)
                if included not in config.files and len(config.files) < _MAX_FILES:
                    config.files.append(included)
    return config


def read_settings(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each setting in one file. See git-config(1)."""
    section = ""
    for entry in _ENTRY.finditer(read_text(file).replace("\r\n", "\n")):
        if entry["section"]:
            section = entry["section"]
        elif entry["key"]:
            value = re.sub(r'(?s)"|\\(.)', _unescape, entry["value"].strip())
            yield f"{section}.{entry['key']}".lower(), value


def _unescape(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1]) if match[1] else ""


def read_text(file: Path) -> str:
    """Return a file's text, or nothing if the path is no plain file that can be read."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return os.fsdecode(stream.read(_MAX_BYTES)).replace("\0", "")
    return ""
