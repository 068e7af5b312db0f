"""A git worktree for a child, whose changes end up on a branch. Private."""

from ._git import WorktreeError, find_base
from ._pool import Folder, open_folder

__all__ = ["Folder", "WorktreeError", "find_base", "open_folder"]
