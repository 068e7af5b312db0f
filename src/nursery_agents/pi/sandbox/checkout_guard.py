"""Lets Pi write its own files where these lie in a checkout that is otherwise read-only."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...process.sandbox import Layout
from ...process.sandbox.layout import Access
from ..sessions import Session
from ..settings import Settings
from .project_folder import make_room_for_lock

# If one of these is a link, Pi makes its lock beside the link's target.
_LOCKED_AT_TARGET: Final = ("auth.json", "models-store.json", "mcp-auth.json")


def open_pis_own_files(
    layout: Layout, settings: Settings, session: Session, temp_root: str
) -> Path | None:
    """Add the files to `layout`. Return the project's `.pi` if that folder must be sealed."""
    folder = settings.agent_folder
    named = filter(None, map(settings.env.get, ("TMPDIR", "NODE_COMPILE_CACHE")))
    folders = [folder, Path(temp_root, "node-compile-cache"), Path(temp_root, "jiti")]
    folders += [settings.cwd / each for each in named]
    links = filter(os.path.islink, (folder / name for name in _LOCKED_AT_TARGET))
    folders += [Path(os.path.realpath(link)).parent for link in links]
    for each in folders:
        if layout.access(each) is not Access.WRITE:
            with suppress(OSError):  # Pi would fail in the same way, and says why.
                each.mkdir(0o700, parents=True, exist_ok=True)
            layout.allow_writes(each)
            layout.protect(each / ".git")
    if session.file is not None:
        layout.allow_writes(session.file)
    return make_room_for_lock(layout, settings)
