"""Keeping an agent's own program, settings and logins from a sandbox. All of this may block."""

from ..._values.sandbox import GuardedFiles
from .layout import Layout


def guard_files(layout: Layout, files: GuardedFiles) -> None:
    for path in files.protected:
        layout.protect(path)
    for path in files.hidden:
        layout.cover(path)
