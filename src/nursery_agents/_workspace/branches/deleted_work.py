"""Finding out which branches and folders of a stored result have been deleted since."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from ..._util.threads import in_thread
from ..._values.result import Changes, Result
from ..commands import Commands
from ..git import Repository, RepositoryFinder, find_commit
from .states import list_branches, read_users_merge_notes


class DeletedWorkFinder:
    """Brings the `changes` of stored results up to date.

    Each repository's refs are listed only once, so make a new instance for each resume.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._repositories = RepositoryFinder(commands)
        self._refs: dict[Repository, set[str]] = {}
        self._merges: dict[tuple[Repository, str], dict[str, str]] = {}

    async def update(self, result: Result[Any]) -> Result[Any]:
        """Return `result` without the branches, commits and folders that have been deleted."""
        if result.changes is None:
            return result
        cwd = Path(result.task.cwd)
        attempts = []
        for attempt in result.attempts:
            changes = None if attempt.changes is None else await self._update(cwd, attempt.changes)
            attempts.append(attrs.evolve(attempt, changes=changes))
        latest = [attempt.changes for attempt in attempts if attempt.changes]
        changes = latest[-1] if latest else await self._update(cwd, result.changes)
        return attrs.evolve(result, changes=changes, attempts=tuple(attempts))

    async def _update(self, cwd: Path, changes: Changes) -> Changes:
        notes = [changes.error]
        if changes.folder and not await in_thread(partial(os.path.exists, changes.folder)):
            notes = [f"the folder {changes.folder} has been deleted"]
            changes = attrs.evolve(changes, folder=None, kept=())
        if changes.branch and not await self._has_ref(cwd, f"refs/heads/{changes.branch}"):
            commit = changes.commit if await self._has_commit(cwd, changes.commit) else None
            fate = f"its commit is {commit}" if commit else "its work is gone"
            merged_into = await self._find_merge(cwd, changes)
            if merged_into is not None:
                fate = f"its work is merged into {merged_into}"
            if changes.commit is not None:
                notes.append(f"the branch {changes.branch} has been deleted, and {fate}")
            changes = attrs.evolve(changes, branch=None, commit=commit)
        refs = [ref for ref in changes.refs if await self._has_ref(cwd, ref)]
        return attrs.evolve(changes, refs=tuple(refs), error="; ".join(filter(None, notes)) or None)

    async def _find_merge(self, cwd: Path, changes: Changes) -> str | None:
        """Return a branch of the user's into which `merge` has put the work."""
        repository = await self._repositories.find(cwd)
        if repository is None:
            return None
        if (repository, changes.base) not in self._merges:
            branches = await list_branches(self._commands, repository)
            notes = await read_users_merge_notes(
                self._commands, repository, branches, [changes.base]
            )
            self._merges[repository, changes.base] = {note.tip: note.branch for note in notes}
        return self._merges[repository, changes.base].get(changes.commit or "")

    async def _has_ref(self, cwd: Path, ref: str) -> bool:
        submodule, _, name = ref.rpartition(":")
        repository = await self._repositories.find(cwd)
        if repository is not None and submodule:
            repository = await self._repositories.find(Path(repository.top, submodule))
        if repository is None:
            return False
        if repository not in self._refs:
            self._refs[repository] = set(await repository.refs(self._commands))
        return name in self._refs[repository]

    async def _has_commit(self, cwd: Path, commit: str | None) -> bool:
        repository = await self._repositories.find(cwd)
        if commit is None or repository is None:
            return False
        return await find_commit(self._commands, Path(repository.top), commit) is not None
