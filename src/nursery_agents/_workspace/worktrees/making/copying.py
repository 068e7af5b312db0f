"""Copying files that git does not track from the user's checkout into a worktree."""

import glob
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Final

from ...._util.threads import in_thread
from ...commands import Commands
from ...files import have_same_bytes, is_real_folder
from ...git import WorktreeError
from ...patterns import is_below

_FILES_PER_COMMAND: Final = 200


def find_files_to_copy(top: Path, subfolder: str, patterns: Iterable[str]) -> list[str]:
    """Return the paths in the user's checkout that match `patterns`, relative to its top.

    This blocks. Raises `WorktreeError`.
    """
    found: set[str] = set()
    for pattern in patterns:
        start = top / subfolder
        matches = glob.glob(pattern, root_dir=start, recursive=True, include_hidden=True)
        if os.path.lexists(start / pattern):  # Brackets may be part of a file's name.
            matches.append(pattern)
        if not matches:
            raise WorktreeError(f"there is nothing to copy: no file in {start} matches {pattern!r}")
        for match in matches:
            path = os.path.normpath(os.path.join(subfolder, match))
            if path.split("/")[0] in (".", ".."):
                raise WorktreeError(f"{pattern!r} is not inside {top}, so it cannot be copied")
            if ".git" not in path.split("/"):
                found.add(path)
    return sorted(path for path in found if not is_below(os.path.dirname(path), found))


async def copy_files(commands: Commands, source: Path, target: Path, paths: list[str]) -> list[str]:
    """Copy what `target` lacks of `paths`, and return the files and folders that were copied."""
    by_folder = await in_thread(partial(_prepare, source, target, paths))
    for folder, names in by_folder.items():
        for start in range(0, len(names), _FILES_PER_COMMAND):
            files = [str(source / name) for name in names[start : start + _FILES_PER_COMMAND]]
            await _copy(commands, files, target / folder)
    return [name for names in by_folder.values() for name in names]


def differs_from_original(copy: Path, original: Path) -> bool:
    """Compare two files. A missing or unreadable file counts as different. This blocks."""
    try:
        if copy.is_symlink():
            return os.readlink(copy) != os.readlink(original)
        return not have_same_bytes(copy, Path(os.path.realpath(original)))
    except OSError:
        return True


def _prepare(source: Path, target: Path, paths: list[str]) -> dict[str, list[str]]:
    """Make the folders that the copies need. Return the paths to copy, by folder."""
    by_folder = defaultdict(list)
    for path in _missing(source, target, paths):
        # A link may lead out of the worktree.
        if (target / path).parent.resolve().is_relative_to(target):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            by_folder[os.path.dirname(path)].append(path)
    return by_folder


def _missing(source: Path, target: Path, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if not os.path.lexists(target / path):
            yield path
        elif is_real_folder(source / path) and is_real_folder(target / path):
            names = sorted(set(os.listdir(source / path)) - {".git"})
            yield from _missing(source, target, (f"{path}/{name}" for name in names))


async def _copy(commands: Commands, files: list[str], folder: Path) -> None:
    """Copy `files` into `folder`.

    A link among `files` is followed, so that no edit of the copy reaches the original.
    """
    cloning = "-c" if sys.platform == "darwin" else "--reflink=auto"
    for options in ([cloning], ["-f"]):  # Not every `cp` can clone.
        argv = ["cp", "-R", "-H", "-p", *options, "--", *files, f"{folder}/"]
        code, _, output = await commands.capture(argv, folder, {}, b"")
        if code == 0:
            return
    raise WorktreeError(f"could not copy files into the worktree: {output} (exit code {code})")
