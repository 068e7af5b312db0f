"""A project's settings for coding agents, which a later agent may obey with no sandbox."""

from typing import Final

from ..._values.sandbox import Confinement
from .layout import Layout
from .reach import writable_folders

_NAMES: Final = (".claude", ".mcp.json", ".codex", ".gemini", ".pi")


def protect_agent_settings(layout: Layout, confinement: Confinement) -> None:
    """Make the settings read-only, unless they are in a worktree or `write` names them. Blocks."""
    own, *opened = writable_folders(confinement)
    for folder in (own, *opened) if confinement.location is None else opened:
        for name in _NAMES:
            if layout.real_path(folder / name) not in (own, *opened):
                layout.protect(folder / name)
