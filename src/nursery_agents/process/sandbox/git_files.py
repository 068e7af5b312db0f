"""Protecting the files by which git would later run an agent's code. All of this may block."""

from pathlib import Path

from ..._values.sandbox import Confinement
from .layout import Layout


def protect_git_files(layout: Layout, confinement: Confinement) -> None:
    """Make the hooks and the config of the user's own checkout read-only."""
    if confinement.location is None:
        for name in ("hooks", "config"):
            layout.protect(Path(confinement.cwd, ".git", name))
