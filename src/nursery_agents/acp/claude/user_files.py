"""The user's own settings for Claude Code, which are only ever read. All of this may block."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from ..._values.worktree_env import Location

PROJECT_SETTINGS: Final = ("settings.json", "settings.local.json")


class UserFiles:
    """The files that Claude Code would use in an environment. Raises `CannotStartError`.

    Attributes:
        state: The content of `state_file`, which has the record of trust and the MCP servers.
        env: The environment, with the variables of the settings laid over it.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        home = Path(env.get("HOME") or os.path.expanduser("~"))
        chosen = env.get("CLAUDE_CONFIG_DIR")
        self.folder = Path(chosen or home / ".claude").absolute()
        self.state_file = (self.folder if chosen else home) / ".claude.json"
        self.settings = read_object(self.folder / "settings.json")
        self.state = read_object(self.state_file)
        from_settings = section(self.settings, "env")
        self.env = {**env, **{name: str(value) for name, value in from_settings.items()}}

    def project(self, folder: Path) -> Record:
        """Return what the state has about a folder."""
        return section(section(self.state, "projects"), str(folder))

    def trusts(self, folder: Path) -> bool:
        """Return whether the user has accepted Claude Code's question about a real path."""
        projects = map(self.project, folders_of_project(folder))
        return any(project.get("hasTrustDialogAccepted") is True for project in projects)


def users_folder_for(task: Task[object]) -> Path:
    """Return the real path of a task's folder, or of its counterpart in the user's checkout."""
    assert task.cwd is not None
    cwd = task.cwd.resolve()
    location = Location.of(task.env)
    if location is None or not cwd.is_relative_to(os.path.realpath(location.worktree)):
        return cwd
    return Path(location.checkout).resolve() / cwd.relative_to(os.path.realpath(location.worktree))


def folders_of_project(folder: Path) -> list[Path]:
    """Return a folder and those above it, up to the top of its repository if it is in one."""
    folders = []
    for each in (folder, *folder.parents):
        folders.append(each)
        if os.path.exists(each / ".git"):
            break
    return folders


def section(record: Record, name: str) -> Record:
    """Return an object of the settings. Claude Code also ignores a value of another type."""
    value = record.get(name)
    return value if isinstance(value, dict) else {}


def read_object(file: Path) -> Record:
    """Return a JSON file's object, which is empty if the file is missing or empty."""
    try:
        value = json.loads((file.read_bytes().strip() if file.is_file() else b"") or b"{}")
    except OSError as error:
        raise CannotStartError(f"{file} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise CannotStartError(f"{file} is not a JSON object")
    return value
