"""The folders to which a sandboxed agent may write. All of this may block."""

import os
from pathlib import Path

from ..._values.sandbox import Confinement


def writable_folders(confinement: Confinement) -> list[Path]:
    """Return the real paths of the agent's folder, and then of all that `write` names."""
    assert confinement.sandbox is not None
    own = confinement.cwd if confinement.location is None else confinement.location.worktree
    paths = (own, *confinement.sandbox.write)
    return [Path(os.path.realpath(os.path.expanduser(path))) for path in paths]


def is_in_reach(confinement: Confinement | None, path: Path) -> bool:
    """Whether a sandboxed agent, or one of its sandboxed ancestors, may write to a real path."""
    while confinement is not None and confinement.sandbox is not None:
        if any(map(path.is_relative_to, writable_folders(confinement))):
            return True
        confinement = confinement.parent
    return False
