"""Examining the user's checkouts before a batch with worktrees spends anything.

This fixes the commit of each base, finds the files that the agents would not see, and rewrites the
paths in the rows so that they lead into the worktrees and not into the user's checkout.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from ... import Task
from ..._persistence.fingerprints import fingerprint
from ..._util.threads import in_thread
from ..._values.task import absolute_cwd, row_of
from ..._workspace.commands import Commands, open_git_commands
from ..._workspace.git import (
    Git,
    Repository,
    WorktreeError,
    find_repository,
    require_free_prefix,
    resolve_base,
)
from ..._workspace.worktrees import find_files_to_copy
from ...batch._glob import as_argument
from ...batch._history import BatchHistory
from ...batch._recipe import Recipe
from ...batch._row import InputError, Row

_LONGEST_PATH: Final = 4096
_KEPT_LISTINGS: Final = 32


class _Files(NamedTuple):
    """The files of one checkout and base, as paths from the top of the checkout.

    Attributes:
        in_base: The files and folders of the base, and those of the user's submodules.
        edited: The tracked files that have uncommitted edits.
    """

    in_base: set[str]
    edited: set[str]


@attrs.frozen
class Checkouts:
    """What was found in the user's checkouts, with the tasks that were adjusted to it.

    Attributes:
        tasks: The batch's tasks, with their commits and with paths that lead into their worktrees.
        bases: The commit for each checkout and base.
        missing: By a row's index, a file that it needs and the base lacks. A row needs a file that
            comes from --glob, or that exists and that it names by an absolute path.
        unseen: By a row's index, another file that it names, and that only the checkout has.
        edited: By a row's index, a file that it names and that has uncommitted edits.
        outside: By a row's index, a file from --glob that is outside the row's checkout.
    """

    tasks: list[Task[Any]] = attrs.field(factory=list)
    repositories: list[Repository] = attrs.field(factory=list)
    bases: dict[str, str] = attrs.field(factory=dict)
    missing: dict[int, str] = attrs.field(factory=dict)
    unseen: dict[int, str] = attrs.field(factory=dict)
    edited: dict[int, str] = attrs.field(factory=dict)
    outside: dict[int, str] = attrs.field(factory=dict)


async def survey_checkouts(
    recipe: Recipe,
    rows: Sequence[Row],
    tasks: Sequence[Task[Any]],
    history: BatchHistory,
    is_glob: bool,
) -> Checkouts:
    """Examine the checkout of each row. Raises `InputError`."""
    async with open_git_commands() as commands:
        survey = _Survey(commands, recipe, is_glob)
        await survey.recall_bases(history)
        for index, (row, task) in enumerate(zip(rows, tasks, strict=True)):
            await survey.add(index, row, task)
    return survey.found


class _Survey:
    """The examination of the rows, one at a time, which remembers what git has answered.

    Some methods block on the file system. No child is running yet, so nothing is held up.
    """

    def __init__(self, commands: Commands, recipe: Recipe, is_glob: bool) -> None:
        self._commands = commands
        self._recipe = recipe
        self._is_glob = is_glob
        self._locations: dict[Path, tuple[Repository, str]] = {}
        self._files: dict[tuple[str, str], _Files] = {}
        self._checked: set[object] = set()
        self.found = Checkouts()

    async def recall_bases(self, history: BatchHistory) -> None:
        """Take over the commits that earlier runs of the batch fixed for their bases."""
        self.found.bases.update(history.bases)
        for (cwd, base), commit in history.old_bases.items():
            try:
                repository, _ = await find_repository(self._commands, Path(cwd))
            except WorktreeError:  # No row is in that folder any more.
                continue
            self.found.bases.setdefault(_base_key(repository, base), commit)

    async def add(self, index: int, row: Row, task: Task[Any]) -> None:
        """Examine one row, and keep its adjusted task. Raises `InputError`."""
        assert task.worktree is not None
        origin = row_of(task)
        assert origin is not None
        cwd = absolute_cwd(task)
        culprit = "field 'cwd'"
        try:
            repository, subfolder = await self._locate(cwd)
            culprit = "--base"
            commit = await self._commit(repository, task.worktree.base)
            culprit = "--copy"
            if self._is_first((cwd, task.worktree.copy)):
                top = Path(repository.top)
                await in_thread(partial(find_files_to_copy, top, subfolder, task.worktree.copy))
            culprit = "its files"
            files = await self._list_files(repository.top, commit)
        except WorktreeError as error:
            raise InputError(f"row {row.number}, {culprit}: {error}") from None
        at_home = row.at_home
        cells, path = self._rewrite_paths(index, at_home, Path(repository.top), subfolder, files)
        origin = attrs.evolve(
            origin,
            fingerprint=fingerprint(task),
            path=self.found.missing.get(index, path),
            commit=commit,
            needs_path=index in self.found.missing or (self._is_glob and path is not None),
            base_lacks_path=index in self.found.missing,
        )
        if cells:
            task = self._recipe.task(index, row, at_home.with_cells(cells))
        if row.home is not None:  # Several repositories may have a file with the same path.
            for listed in (self.found.missing, self.found.edited):
                if index in listed:
                    listed[index] = row.text("path")
        self.found.tasks.append(attrs.evolve(task, row=origin))

    def _rewrite_paths(
        self, index: int, row: Row, top: Path, subfolder: str, files: _Files
    ) -> tuple[dict[str, str], str | None]:
        """Return new text for each cell whose path must change, and the row's first file.

        This also notes a file that is missing from the base, or that has uncommitted edits.
        """
        cells = {}
        own_path = None
        for name in self._recipe.cells_seen_by_agent:
            text = row.text(name)
            if not text or len(text) > _LONGEST_PATH or "\0" in text:
                continue
            path = _in_checkout(text, top, subfolder, follows_links=self._is_glob)
            if path is None:
                if self._is_glob:  # An absolute path names the same file from any folder.
                    cells[name] = os.path.realpath(top / subfolder / text)
                    self.found.outside[index] = text
                continue
            relative = os.path.relpath(top / path, top / subfolder)
            is_surely_a_path = self._is_glob or text.startswith(("/", "~/"))
            if path in files.in_base:
                own_path = own_path or (None if relative == "." else relative)
                if path in files.edited:
                    self.found.edited[index] = relative
            elif not is_surely_a_path:  # The cell may be a word, or a file that is yet to be made.
                if os.path.isfile(top / path):
                    self.found.unseen[index] = relative
                continue
            elif os.path.lexists(top / path):
                self.found.missing[index] = relative
            elif any(map(str.isspace, text)) and os.path.normpath(text) != text.rstrip("/"):
                continue  # The cell is a sentence, which would be garbled as a path.
            if relative != os.path.normpath(text):
                cells[name] = as_argument(relative) + ("/" if text.endswith("/") else "")
        return {name: text for name, text in cells.items() if text != row.text(name)}, own_path

    def _is_first(self, what: object) -> bool:
        """Return whether this is the first call with `what`."""
        is_first = what not in self._checked
        self._checked.add(what)
        return is_first

    async def _locate(self, cwd: Path) -> tuple[Repository, str]:
        """Return the repository that `cwd` is in, and the path of `cwd` from its top."""
        if cwd not in self._locations:
            self._locations[cwd] = await find_repository(self._commands, cwd)
            repository, _ = self._locations[cwd]
            if self._is_first(repository):
                refs = await repository.refs(self._commands, "refs/heads")
                require_free_prefix(repository, refs)
                self.found.repositories.append(repository)
        return self._locations[cwd]

    async def _commit(self, repository: Repository, base: str) -> str:
        """Return the commit for `base`, which is the same for all rows in `repository`."""
        key = _base_key(repository, base)
        bases = self.found.bases
        if self._is_first(key):
            bases[key] = await resolve_base(
                self._commands, Path(repository.top), bases.get(key, base)
            )
        return bases[key]

    async def _list_files(self, top: str, commit: str) -> _Files:
        if not self._recipe.cells_seen_by_agent:
            return _Files(set(), set())
        if (top, commit) not in self._files:
            if len(self._files) > _KEPT_LISTINGS:
                self._files.clear()
            self._files[top, commit] = await _list_files(self._commands, Path(top), commit)
        return self._files[top, commit]


def _base_key(repository: Repository, base: str | None) -> str:
    """Return the key under which the store keeps the commit of one of a batch's bases."""
    return f"{repository.git_dir}\n{base}"


async def _list_files(commands: Commands, top: Path, commit: str) -> _Files:
    git = Git(commands, top)
    files = _Files({"."}, set())
    if await git.line("rev-parse", "--is-inside-work-tree") == "true":
        options = ("-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=all")
        files.edited.update(entry[3:] for entry in await git.records("status", *options))
    for record in await git.records("ls-tree", "-r", "-t", "-z", commit):
        entry, _, path = record.partition("\t")
        files.in_base.add(path)
        if entry.startswith("160000 ") and await in_thread((top / path / ".git").exists):
            with suppress(WorktreeError):  # The row's worktree will say what is wrong.
                inner = await _list_files(commands, top / path, entry.rpartition(" ")[2])
                files.in_base.update(f"{path}/{each}" for each in inner.in_base)
                files.edited.update(f"{path}/{each}" for each in inner.edited)
    return files


def _in_checkout(text: str, top: Path, subfolder: str, *, follows_links: bool) -> str | None:
    """Return the path from `top` that `text` names, or None if that path is outside `top`."""
    path = top / subfolder / (os.path.expanduser(text) if text.startswith("~/") else text)
    candidates = [os.path.normpath(path)]
    if follows_links or text.startswith(("/", "~/")):
        # A tracked link is a file of its own, so the last name is followed only to get inside.
        named = os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name))
        candidates = [named, os.path.realpath(path)]
    inside = (os.path.relpath(each, top) for each in candidates if Path(each).is_relative_to(top))
    return next(inside, None)
