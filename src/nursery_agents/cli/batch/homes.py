"""Finding the repository that has each file of a glob, for a batch with worktrees.

A file belongs to the innermost repository around the file, unless a repository further out tracks
the file or has the inner repository as a submodule.
"""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import attrs

from ..._workspace.commands import Commands, open_git_commands
from ..._workspace.git import Git, WorktreeError, find_repository
from ..._workspace.patterns import is_below, matches, name_some
from ...batch._glob import as_argument
from ...batch._recipe import WorktreeRecipe
from ...batch._row import Home, InputError, Row


async def find_homes(rows: Sequence[Row], folder: Path, worktree: WorktreeRecipe) -> list[Row]:
    """Return the rows, with a home for each file that another repository than `folder`'s has.

    If `folder` is in a repository and all the files are in one repository beside it, the files get
    no home. They are then taken to describe the work, as tickets do. Raises `InputError`.
    """
    async with open_git_commands() as commands:
        try:
            repository, _ = await find_repository(commands, folder)
        except WorktreeError:  # If git refuses a repository here, the survey of checkouts says so.
            finder = _Finder(commands, folder, None)
        else:
            finder = _Finder(commands, folder, Path(repository.top))
        try:
            homes = [await finder.find(row.text("path")) for row in rows]
        except WorktreeError as error:
            raise InputError(str(error)) from None
    first, *others = {None if home is None else home.top for home in homes} or {None}
    if finder.own_top and first and not others and not first.is_relative_to(finder.own_top):
        return list(rows)
    pairs = list(zip(rows, homes, strict=True))
    homeless = [row.text("path") for row, home in pairs if home is None]
    if finder.own_top is None and homeless:
        raise InputError(
            f"--worktree needs a git repository, and none has {name_some(homeless)}. "
            "To leave a file out, give --exclude"
        )
    return [
        row
        if home is None or (finder.own_top is not None and _is_copied(row, folder, worktree))
        else attrs.evolve(row, home=home)
        for row, home in pairs
    ]


def _is_copied(row: Row, folder: Path, worktree: WorktreeRecipe) -> bool:
    """Whether `--copy` brings the row's file into a worktree of the repository of `folder`."""
    path = os.path.relpath(folder / row.text("path"), folder)
    return any(matches(each, "", path) for each in worktree.fill(row, folder).copy)


class _Finder:
    """Finds the home of one file at a time, and remembers what it has learnt of each folder.

    Some methods block on the file system. No child is running yet, so nothing is held up.

    Attributes:
        own_top: The top of the repository that the glob's folder is in, if there is one.
    """

    def __init__(self, commands: Commands, folder: Path, own_top: Path | None) -> None:
        self.own_top = own_top
        self._commands = commands
        self._folder = folder
        self._places: dict[Path, tuple[Path, list[Path]]] = {}
        self._tracked: dict[tuple[Path, Path], set[str]] = {}

    async def find(self, path: str) -> Home | None:
        """Return the home of a file, or None if only the glob's own repository can have it."""
        file, tops = self._locate(self._folder / path)
        if not tops and self.own_top is None:  # The file may be a link into a repository.
            file, tops = self._locate(file.resolve())
        if not tops:
            return None
        top = tops[0]
        for inner, outer in pairwise(tops):
            if is_below(str(file.relative_to(outer)), await self._tracked_in(inner, outer)):
                top = outer
        return None if top == self.own_top else Home(top, as_argument(str(file.relative_to(top))))

    def _locate(self, file: Path) -> tuple[Path, list[Path]]:
        """Return the file in its real folder, and the tops around the file, innermost first."""
        if file.parent not in self._places:
            real = file.parent.resolve()
            above = () if self.own_top is None else self.own_top.parents
            folders = (each for each in (real, *real.parents) if each not in above)
            tops = [each for each in folders if each == self.own_top or _is_top(each)]
            self._places[file.parent] = real, tops
        real, tops = self._places[file.parent]
        return real / file.name, tops

    async def _tracked_in(self, inner: Path, outer: Path) -> set[str]:
        """Return the files and submodules that the repository `outer` has at or below `inner`."""
        if (inner, outer) not in self._tracked:
            pathspec = f":(literal){inner.relative_to(outer)}"
            listed = await Git(self._commands, outer).records("ls-files", "-z", "--", pathspec)
            self._tracked[inner, outer] = set(listed)
        return self._tracked[inner, outer]


def _is_top(folder: Path) -> bool:
    """Whether a folder has a git folder, or a file that names one as a submodule's file does."""
    return os.path.isfile(folder / ".git") or os.path.lexists(folder / ".git/HEAD")
