"""A git worktree for a child, whose work ends up on a branch or in a named folder.

`pool` owns a worktree's life: `making`, then the checks in `worktree`, then `saving` and `closing`.
`rescue` closes the worktrees of killed runs. All of these see a worktree through `snapshot`, which
trusts neither the config nor the index flags in the git folder that the agent can write to.
`starting_point` and `earlier_work` let a worktree go on with the work of an earlier child.
"""

from .copying import find_files_to_copy
from .deleted_work import DeletedWorkFinder
from .git import Git, WorktreeError
from .pool import Folder, forget_folders, open_folder, rescue_worktrees
from .repository import Repository, find_repository, require_free_prefix, resolve_base
from .secret_notes import note_secrets
from .starting_point import can_go_on_from
from .worktree import OpenWorktree

__all__ = [
    "DeletedWorkFinder",
    "Folder",
    "Git",
    "OpenWorktree",
    "Repository",
    "WorktreeError",
    "can_go_on_from",
    "find_files_to_copy",
    "find_repository",
    "forget_folders",
    "note_secrets",
    "open_folder",
    "require_free_prefix",
    "rescue_worktrees",
    "resolve_base",
]
