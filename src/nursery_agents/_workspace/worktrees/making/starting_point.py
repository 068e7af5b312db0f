"""Where a worktree starts: at a base, or at the work of an earlier child."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...._util.threads import in_thread
from ...._values.result import Changes
from ...commands import Commands
from ...git import Repository, WorktreeError, find_commit, find_differences, resolve_base
from ..state.checkout import EarlierWork
from ..state.claims import KEPT_SUFFIX


class StartingPoint(NamedTuple):
    """What one checkout starts from.

    Attributes:
        commit: The commit to check out.
        earlier: The work of an earlier child that `commit` contains, if any.
    """

    commit: str
    earlier: EarlierWork | None = None


def can_go_on_from(changes: Changes) -> bool:
    """Whether a new worktree can have all of this work, as far as `changes` tell."""
    if changes.folder is not None and kept_folder_of(changes) is None:
        return False
    return not _is_lost(changes, has_folder=changes.folder is not None)


def kept_folder_of(changes: Changes) -> Path | None:
    """Return the folder of `changes`, if that folder has only files that git ignores or alters."""
    if changes.folder is not None and changes.kept and changes.folder.endswith(KEPT_SUFFIX):
        return Path(changes.folder)
    return None


def _is_lost(changes: Changes, *, has_folder: bool) -> bool:
    """Whether `changes` tell of work, but of no commit or folder that still has the work."""
    return changes.commit is None and bool(changes.files or (changes.error and not has_folder))


async def find_earlier_work(commands: Commands, cwd: Path, changes: Changes) -> StartingPoint:
    """Return the point from which to go on with `changes`. Raises `WorktreeError`."""
    folder = changes.folder
    has_folder = folder is not None and await in_thread(partial(os.path.exists, folder))
    if has_folder and kept_folder_of(changes) is None:
        cure = (
            f"Commit what you need to the branch {changes.branch}, and remove the folder"
            if changes.branch
            else "Take what you need from the folder, and start a new task"
        )
        raise WorktreeError(
            f"cannot go on with the earlier work, since not all of it could be committed. "
            f"It is in {folder} ({changes.error}). {cure}"
        )
    if _is_lost(changes, has_folder=has_folder):
        why = f"the folder {folder} has been deleted" if folder and not has_folder else None
        raise WorktreeError(f"the earlier work is gone: {why or changes.error}")
    if changes.commit is None:
        return StartingPoint(await resolve_base(commands, cwd, changes.base))
    commit = await find_commit(commands, cwd, changes.commit)
    tip = changes.branch and await find_commit(commands, cwd, f"refs/heads/{changes.branch}")
    start = tip or commit
    if start is None:
        branch = f" or the branch {changes.branch}" if changes.branch else ""
        raise WorktreeError(
            f"the earlier work is gone: the repository of {cwd} does not have the commit "
            f"{changes.commit}{branch}"
        )
    base = await resolve_base(commands, cwd, changes.base)
    return StartingPoint(start, EarlierWork(base, commit or start))


async def find_start_of_submodule(
    commands: Commands, parent: Repository, parents_start: StartingPoint, path: str, commit: str
) -> StartingPoint:
    """Return the starting point of the submodule that `parents_start` has at `commit`."""
    if parents_start.earlier is None:
        return StartingPoint(commit)

    async def find_commit_in(tree: str) -> str | None:
        differences = await find_differences(parent.git(commands), tree, parents_start.commit)
        if path not in differences:
            return commit
        mode, _, name = (differences[path] or "").partition(" ")
        if mode != "160000":
            return None
        return await find_commit(commands, Path(parent.top, path), name)

    base = await find_commit_in(parents_start.earlier.base)
    if base is None or base == commit:
        return StartingPoint(commit)
    last = await find_commit_in(parents_start.earlier.commit)
    return StartingPoint(commit, EarlierWork(base, last or commit))
