"""Keeping an agent's commits right in a checkout that has hidden files. This may block."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from ..._values.sandbox import Confinement
from ..._values.worktree_env import git_exclusions
from ..environment import find_own_program
from ..keeper_servers import PATIENCE
from .git_config import read_text
from .layout import Access, Layout, SandboxError
from .reach import writable_folders

# These settings are the only ones by which listing the index could run a program.
_LIST_INDEX: Final = (
    *("-c", "core.fsmonitor=", "-c", "protocol.allow=never", "--git-dir=.git"),
    *("--literal-pathspecs", "ls-files", "-z", "--"),
)


def keep_hidden_paths_from_git(layout: Layout, confinement: Confinement, scratch: str) -> None:
    """Have git ignore the hidden paths of each checkout of the user's in which an agent can commit.

    A hidden file, such as a batch's output, looks like a device, which git would refuse to add.

    Raises:
        SandboxError: git tracks a hidden path, which `git commit --all` would take to be deleted.
    """
    ours = {each.location.worktree for each in confinement.with_ancestors() if each.location}
    folders = writable_folders(confinement)
    tops = {folder.parent if folder.name == ".git" else folder for folder in folders}
    for number, top in enumerate(tops - set(map(Path, ours))):
        if not os.path.isdir(top / ".git") or layout.access(top / ".git") is not Access.WRITE:
            continue
        hidden = [str(path.relative_to(top)) for path in layout.hidden() if top in path.parents]
        if not hidden:
            continue
        tracked = _first_tracked(top, hidden)
        if tracked:
            raise SandboxError(
                f"the sandbox hides {top / tracked}, which git tracks, so the agent's commits "
                "would delete it. Use a worktree, or stop tracking it with `git rm --cached`"
            )
        exclude = top / ".git/info/exclude"
        if os.path.isfile(exclude) and layout.link_in_reach(exclude) is None:
            copy = Path(scratch, f"git-exclude-{number}")
            copy.write_bytes(os.fsencode(read_text(exclude)) + git_exclusions(hidden))
            layout.replace(exclude, copy)


def _first_tracked(top: Path, paths: Sequence[str]) -> str:
    """Return a file at or below one of the paths that git tracks, or an empty text."""
    git = find_own_program("git", os.get_exec_path())
    if git is None:
        return ""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        listed = subprocess.run(
            [git, *_LIST_INDEX, *paths],
            cwd=top,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE,
            check=False,  # If git cannot read the index, the agent cannot commit either.
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"git did not list the files of {top} within {PATIENCE:g} s") from None
    return os.fsdecode(listed.stdout.partition(b"\0")[0])
