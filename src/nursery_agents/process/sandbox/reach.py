"""Where a sandboxed agent may write, and what its worktree hides. All of this may block."""

import os
from pathlib import Path

from ..._values.sandbox import Confinement, Sandbox
from ..._values.worktree_env import Location


def real_path_of(named: str) -> Path:
    """Return the real path for an entry of a sandbox's `write` or `hide`."""
    return Path(os.path.realpath(os.path.expanduser(named)))


def writable_folders(confinement: Confinement) -> list[Path]:
    """Return the real paths of the agent's folder, and then of all that `write` names."""
    assert confinement.sandbox is not None
    own = confinement.cwd if confinement.location is None else confinement.location.worktree
    return [real_path_of(path) for path in (own, *confinement.sandbox.write)]


def is_in_reach(confinement: Confinement | None, path: Path) -> bool:
    """Whether a sandboxed agent, or one of its sandboxed ancestors, may write to a real path."""
    while confinement is not None and confinement.sandbox is not None:
        if any(map(path.is_relative_to, writable_folders(confinement))):
            return True
        confinement = confinement.parent
    return False


def find_hidden_in_worktree(sandbox: Sandbox, location: Location) -> list[Path]:
    """Return the worktree's counterparts of what a sandbox hides in the checkout. This blocks."""
    hidden = map(real_path_of, sandbox.hide)
    inside = (path for path in hidden if Path(location.checkout) in path.parents)
    counterparts = (location.worktree / path.relative_to(location.checkout) for path in inside)
    return [path for path in counterparts if os.path.exists(path)]
