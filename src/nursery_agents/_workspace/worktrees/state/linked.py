"""Rescuing the worktrees of store schema 1, which were git's own linked worktrees."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...._util.threads import in_thread
from ...._values.result import Changes
from ...commands import Commands
from ...git import Git, WorktreeError
from .claims import Claim


def git_folder_of(claim: Claim) -> Path:
    """Return the folder in the user's repository that has a linked worktree's HEAD and index."""
    return Path(claim.top.repository.common, "worktrees", claim.folder.name)


async def adopt(commands: Commands, claim: Claim) -> None:
    """Give the worktree the private index and objects that a snapshot needs."""
    [checkout] = claim.record.checkouts
    await in_thread(partial(shutil.rmtree, claim.private, ignore_errors=True))
    await in_thread(checkout.prepare_objects)
    await checkout.adopt(commands)


async def unregister(commands: Commands, claim: Claim) -> None:
    """Make git forget a removed worktree, and delete its branch if that is still at the base."""
    [checkout] = claim.record.checkouts
    await in_thread(partial(shutil.rmtree, git_folder_of(claim), ignore_errors=True))
    with suppress(WorktreeError):
        branch = f"refs/heads/{claim.record.branch}"
        await checkout.repository.git(commands).run("update-ref", "-d", branch, checkout.base)


async def finish_removal(commands: Commands, claim: Claim) -> Changes | None:
    """Remove a worktree whose run was killed after the commit, unless it has unsaved files."""
    try:
        if not await in_thread((claim.folder / ".git").is_file):
            raise WorktreeError("git no longer knows the folder")
        git = Git(commands, claim.folder)
        entries = await git.records("status", "-z", "--ignored", "--untracked-files=normal")
        if any(not entry.startswith(" D") and "__pycache__" not in entry for entry in entries):
            raise WorktreeError("it has files that are on no branch")
        await git.run("worktree", "remove", "--force", str(claim.folder))
    except (WorktreeError, OSError) as error:
        return Changes(base="", folder=str(claim.folder), error=str(error))
    return None
