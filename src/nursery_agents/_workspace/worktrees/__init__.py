"""A git worktree for a child, whose work ends up on a branch or in a named folder.

`pool` takes each worktree through its three stages, which are `making/`, `working/` and `closing/`.
All three know a worktree only through `state/`.
"""

from .closing.secret_notes import note_secrets
from .making.copying import find_files_to_copy
from .making.starting_point import can_go_on_from
from .pool import Folder, forget_folders, open_folder, rescue_worktrees

__all__ = [
    "Folder",
    "can_go_on_from",
    "find_files_to_copy",
    "forget_folders",
    "note_secrets",
    "open_folder",
    "rescue_worktrees",
]
