"""Keeps an agent from a project's `.pi` folder, which a Pi with no sandbox would obey later."""

import os
from contextlib import suppress
from pathlib import Path

from ...process.sandbox import Layout
from ...process.sandbox.layout import Access
from ..settings import Settings
from .agent_folder import entries_of


def project_folders(settings: Settings, writable: list[Path]) -> list[Path]:
    """Return the `.pi` of each writable folder, and make a missing one in a trusted project.

    Only a folder that exists can be protected. The empty folder stays, because its removal would
    end the protection in each other sandbox. Pi asks before it obeys an untrusted project.
    """
    found = []
    for folder in writable:
        if folder == settings.real_cwd:
            is_trusted = settings.trusts(folder) or settings.trusts_by_path(folder)
        else:
            is_trusted = os.path.exists(folder / ".git") and settings.trusts_by_path(folder)
        if is_trusted:
            with suppress(OSError):  # The agent could not make the folder either.
                (folder / ".pi").mkdir(exist_ok=True)
        if os.path.lexists(folder / ".pi"):
            found.append(folder / ".pi")
    return found


def make_room_for_lock(layout: Layout, settings: Settings) -> Path | None:
    """Let Pi lock the settings in a read-only `.pi`, without which Pi does not read the file.

    Return the folder if it has become a copy in memory, which `project_folder.mjs` must then seal.
    """
    folder = settings.real_cwd / ".pi"
    if not os.path.exists(folder / "settings.json") or layout.access(folder) is not Access.READ:
        return None
    layout.make_private(folder)
    for entry in entries_of(folder):
        # An agent may have made a link in a project that is not trusted.
        if entry.suffix != ".lock" and (settings.uses_project_files or not entry.is_symlink()):
            layout.show(entry)
    return folder
