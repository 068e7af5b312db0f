"""Finding the branches that the user is working on, which nobody else may move or delete."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

from ..._util.threads import in_thread
from ..commands import Commands
from ..git import Repository

# During a rebase or a bisection HEAD is detached, and these files name the branches concerned.
_RETURN_NOTES: Final = (
    "rebase-merge/head-name",
    "rebase-merge/update-refs",
    "rebase-apply/head-name",
    "BISECT_START",
)


async def find_checked_out(commands: Commands, repository: Repository) -> dict[str, str]:
    """Return the folder in which each branch is checked out, by the branch's short name."""
    listing = await repository.git(commands).run("worktree", "list", "--porcelain")
    found = await in_thread(partial(_find_in_rebase_or_bisection, Path(repository.common)))
    folder = ""
    for line in os.fsdecode(listing).split("\n"):
        if line.startswith("worktree "):
            folder = line.removeprefix("worktree ")
        elif line.startswith("branch refs/heads/"):
            found[line.removeprefix("branch refs/heads/")] = folder
    return found


def _find_in_rebase_or_bisection(common: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for git_dir in (common, *common.glob("worktrees/*")):
        for name in _RETURN_NOTES:
            with suppress(OSError):
                lines = os.fsdecode((git_dir / name).read_bytes()).split()
                dot_git = common if git_dir == common else Path((git_dir / "gitdir").read_text())
                found |= {line.removeprefix("refs/heads/"): str(dot_git.parent) for line in lines}
    return found
