"""The skills of a task: their checked paths, and the files that those paths stand for."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

_MAIN_FILE: Final = "SKILL.md"
_BY_PRODUCTS: Final = ("node_modules", "__pycache__")


def checked_skills(skills: Iterable[str | os.PathLike[str]] | None) -> tuple[str, ...]:
    """Check the value of `Task.skills`, and return each path once, as a str."""
    if isinstance(skills, str | bytes | os.PathLike):
        raise TypeError("skills must be a list of paths, also for one skill")
    paths = []
    for skill in skills or ():
        path = os.fspath(skill) if isinstance(skill, os.PathLike) else skill
        if not isinstance(path, str):
            raise TypeError(f"a skill must be a path, not {type(skill).__name__}")
        if not path.strip() or "\0" in path:
            raise ValueError(f"{path!r} is not the path of a skill")
        paths.append(str(Path(os.path.expanduser(path))))
    return tuple(dict.fromkeys(paths))


def main_file(skill: Path) -> Path:
    """Return the Markdown file of a skill, which may not exist. This may block."""
    return skill / _MAIN_FILE if os.path.isdir(skill) else skill


def digest_files(skill: Path) -> dict[str, str]:
    """Return the digest of each file of a skill, by its path within the skill. This may block.

    A missing skill has no files. Hidden files, and what a skill's scripts leave, do not count.
    """
    main = main_file(skill)
    files = [main]
    if main.name == _MAIN_FILE and os.path.isfile(main):
        for folder, folders, names in os.walk(main.parent):
            folders[:] = filter(_counts, folders)
            files += [Path(folder, name) for name in filter(_counts, names)]
    digests = {}
    for file in filter(os.path.isfile, files):
        with suppress(OSError), file.open("rb") as stream:
            name = str(file.relative_to(main.parent))
            digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests


def _counts(name: str) -> bool:
    return not name.startswith(".") and name not in _BY_PRODUCTS
