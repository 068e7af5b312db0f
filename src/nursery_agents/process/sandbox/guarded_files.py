"""Keeping agents' programs, settings, logins and sessions from a sandbox. All of this may block."""

import os
from pathlib import Path
from typing import Final

from ..._values.context import Context, Persistent
from ..._values.sandbox import Confinement, GuardedFiles
from ..locks import lock_file_of
from .layout import Layout
from .reach import writable_folders

# These are a project's settings for coding agents, which a later agent may obey with no sandbox.
_SETTINGS: Final = (".claude", ".mcp.json", ".codex", ".gemini", ".pi")


def guard_files(layout: Layout, files: GuardedFiles) -> None:
    for path in files.protected:
        layout.protect(path)
    for path in files.hidden:
        layout.cover(path)


def protect_agent_settings(layout: Layout, confinement: Confinement) -> None:
    """Make the settings read-only, unless they are in a worktree or `write` names them. Blocks."""
    own, *opened = writable_folders(confinement)
    for folder in (own, *opened) if confinement.location is None else opened:
        for name in _SETTINGS:
            if layout.real_path(folder / name) not in (own, *opened):
                layout.protect(folder / name)


def session_files(context: Context, writable: list[Path]) -> list[Path]:
    """Return what must be read-only of a persistent session, whose lock is beside its file."""
    if not isinstance(context, Persistent):
        return []
    file = context.session_file
    folder = Path(os.path.realpath(file.parent))
    if context.by_path or any(each.is_relative_to(folder) for each in writable):
        return [file, lock_file_of(file)]
    return [folder]
