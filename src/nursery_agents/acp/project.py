"""The folders by which an agent finds a project's settings and the user's trust. This may block."""

import os
from pathlib import Path

from .._values.task import Task
from .._values.worktree_env import Location


def users_folder_for(task: Task[object]) -> Path:
    """Return the real path of a task's folder, or of its counterpart in the user's checkout."""
    assert task.cwd is not None
    return in_checkout(task.cwd.resolve(), Location.of(task.env))


def in_checkout(folder: Path, location: Location | None) -> Path:
    """Map a real path in the worktree to the user's checkout. Any other path stays as it is."""
    if location is None:
        return folder
    worktree = Path(location.worktree).resolve()
    if not folder.is_relative_to(worktree):
        return folder
    return Path(location.checkout).resolve() / folder.relative_to(worktree)


def folders_of_project(folder: Path) -> list[Path]:
    """Return a folder and those above it, up to the top of its repository if it is in one."""
    folders = []
    for each in (folder, *folder.parents):
        folders.append(each)
        if os.path.exists(each / ".git"):
            break
    return folders
