"""The user's own settings for Claude Code, which are only ever read. All of this may block."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record
from ..._values.start_errors import CannotStartError
from ..project import folders_of_project

PROJECT_SETTINGS: Final = ("settings.json", "settings.local.json")


class UserFiles:
    """The files that Claude Code would use in an environment. Raises `CannotStartError`.

    Attributes:
        env: The environment, with the variables of the settings laid over it.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        home = Path(env.get("HOME") or os.path.expanduser("~"))
        chosen = env.get("CLAUDE_CONFIG_DIR")
        self.folder = Path(chosen or home / ".claude").absolute()
        self.state_file = (self.folder if chosen else home) / ".claude.json"
        self.settings = read_object(self.folder / "settings.json")
        from_settings = section(self.settings, "env")
        self.env = {**env, **{name: str(value) for name, value in from_settings.items()}}

    @cached_property
    def state(self) -> Record:
        """The record of trust and the MCP servers. The file may be large, and is read on demand."""
        return read_object(self.state_file)

    def project(self, folder: Path) -> Record:
        """Return what the state has about a folder."""
        return section(section(self.state, "projects"), str(folder))

    def trusts(self, folder: Path) -> bool:
        """Return whether the user trusts a real path, or a folder above it in its project."""
        return any(map(self.has_accepted, folders_of_project(folder)))

    def has_accepted(self, folder: Path) -> bool:
        """Return whether the user has accepted Claude Code's question about this very folder."""
        return self.project(folder).get("hasTrustDialogAccepted") is True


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
