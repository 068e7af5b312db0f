"""Whether the user lets Codex obey a project's own settings. All of this may block."""

import os
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record, object_at
from ..._values.start_errors import CannotStartError
from ..._values.worktree_env import Location
from ..project import folders_of_project, in_checkout
from .home import SETTINGS_FILE

_OBEYED: Final = (SETTINGS_FILE, "hooks.json", "rules", "agents")


def trust_settings(cwd: Path, location: Location | None, user: Path, settings: Record) -> Record:
    """Return the user's trust in each of the project's folders, as the setting `projects`.

    The adapter trusts a session's own folder, whatever the settings say. So this raises
    `CannotStartError` if that folder has settings that the user does not trust.
    """
    folders = _folders_with_settings(cwd)
    originals = [in_checkout(folder, location) for folder in folders]
    recorded = object_at(settings, "projects")
    levels = {}
    for folder, original in zip(folders, originals, strict=True):
        deciding = (original, originals[-1], _main_checkout(originals[-1]))
        found = (object_at(recorded, str(each)).get("trust_level") for each in deciding)
        levels[folder] = next(filter(None, found), "untrusted")
    own = folders[0] / ".codex"
    has_settings = any(os.path.lexists(own / name) for name in _OBEYED)
    if has_settings and levels[folders[0]] != "trusted" and own != user.resolve():
        raise CannotStartError(
            f"it would obey {originals[0] / '.codex'}, which can run commands, and you have not "
            f"trusted the project. Run `codex` there once, or add "
            f'[projects."{originals[0]}"] with trust_level = "trusted" to {user / SETTINGS_FILE}'
        )
    return {"projects": {str(folder): {"trust_level": level} for folder, level in levels.items()}}


def _folders_with_settings(cwd: Path) -> list[Path]:
    """Return the folders whose `.codex` Codex may read. Outside a repository, that is `cwd`."""
    folders = folders_of_project(cwd.resolve())
    return folders if (folders[-1] / ".git").exists() else folders[:1]


def _main_checkout(top: Path) -> Path:
    """Return the checkout whose trust a linked worktree shares, or else `top`."""
    try:
        git_folder = (top / (top / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        # Any folder can name a repository, so the repository must name the folder too.
        named = (git_folder / (git_folder / "gitdir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return top
    is_linked = named == top / ".git" and git_folder.parent.name == "worktrees"
    return git_folder.parent.parent.parent if is_linked else top
