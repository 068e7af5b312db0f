"""What the children of a batch have left in repositories and folders, as it is now."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .._util.threads import in_thread
from .._values.result import Changes
from .._workspace.branches.our_refs import parse_ref_name, short_name
from .._workspace.branches.states import (
    BranchState,
    StoredWork,
    examine_branches,
    group_by_repository,
)
from .._workspace.commands import Commands
from .._workspace.git import Repository
from .._workspace.worktrees.state.claims import KEPT_SUFFIX, homes_of
from ..store import ChildStatus
from ..store._reader import Reader


class RecordedWork(NamedTuple):
    """What the store says about one child's work, without the bulk of its result.

    Attributes:
        attempts: The changes of each attempt, of which the last are the result's. Empty for a child
            that has no result or had no worktree.
    """

    status: ChildStatus
    has_worktree: bool
    attempts: tuple[Changes, ...]

    @property
    def changes(self) -> Changes | None:
        return self.attempts[-1] if self.attempts else None

    def as_stored(self) -> list[StoredWork]:
        """Return the work of each attempt. A child with no result has one, with an unknown base."""
        attempts = self.attempts or (Changes(base=""),)
        return [StoredWork(self.status.id, Path(self.status.cwd), each) for each in attempts]


class FoundWork(NamedTuple):
    """What still exists of one child's work.

    Attributes:
        state: What has become of the branch that the result names.
        refs: The tip of each ref with the child's id in its name, by the ref's whole name.
        branch: The result's branch if that exists, or else a branch that a rescue has saved.
        folders: The folders with work that is in no ref.
    """

    state: BranchState
    refs: Mapping[str, str]
    branch: str | None
    folders: list[str]


def read_work(reader: Reader, status: ChildStatus) -> RecordedWork:
    """Return what the store says about a child's work. This blocks."""
    result = reader.result(status.id)
    if result is None:
        task = reader.task(status.id)
        may_have_one = task is None or task.worktree_base is not None or task.continued_from
        return RecordedWork(status, bool(may_have_one), ())
    earlier = [each.changes for each in result.attempts if each.changes != result.changes]
    attempts = tuple(filter(None, [*earlier, result.changes]))
    return RecordedWork(status, bool(attempts), attempts)


async def find_work(commands: Commands, works: Collection[RecordedWork]) -> dict[str, FoundWork]:
    """Return, by id, the work of each child with a worktree whose repository still exists.

    Raises `WorktreeError`.
    """
    by_id = {work.status.id: work for work in works if work.has_worktree}
    latest = [work.as_stored()[-1] for work in by_id.values()]
    states = await examine_branches(commands, latest)
    found = {}
    for repository, group in (await group_by_repository(commands, latest)).items():
        refs: dict[str, dict[str, str]] = defaultdict(dict)
        for ref, tip in (await repository.refs(commands)).items():
            name = parse_ref_name(ref)
            if name is not None:
                refs[name.child_id][ref] = tip
        members = [by_id[each.child_id] for each in group]
        folders = await in_thread(partial(_find_folders, repository, members))
        for work in members:
            child_id = work.status.id
            branch = _choose_branch(work, refs[child_id])
            found[child_id] = FoundWork(states[child_id], refs[child_id], branch, folders[child_id])
    return found


def _choose_branch(work: RecordedWork, refs: Collection[str]) -> str | None:
    if work.changes is not None and work.changes.branch is not None:
        return work.changes.branch if f"refs/heads/{work.changes.branch}" in refs else None
    recorded = {changes.branch for changes in work.attempts}
    branches = (short_name(ref) for ref in refs if is_work_branch(ref))
    return max((branch for branch in branches if branch not in recorded), default=None)


def is_work_branch(ref: str) -> bool:
    name = parse_ref_name(ref)
    return name is not None and name.is_work_branch


def _find_folders(repository: Repository, works: list[RecordedWork]) -> dict[str, list[str]]:
    """Return each child's kept folders. No result names those of an orphan. This blocks."""
    in_homes = defaultdict(list)
    for home in homes_of(repository):
        for path in home.glob("*"):
            if path.suffix in ("", KEPT_SUFFIX) and path.is_dir():
                in_homes[path.stem.partition("-")[0]].append(str(path))
    folders = {}
    for work in works:
        recorded = [changes.folder for changes in work.attempts if changes.folder]
        existing = [folder for folder in recorded if os.path.exists(folder)]
        folders[work.status.id] = existing if work.attempts else sorted(in_homes[work.status.id])
    return folders
