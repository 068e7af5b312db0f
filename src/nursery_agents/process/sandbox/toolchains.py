"""Keeping the user's programs at work in a sandbox. All of this may block."""

import os

from .layout import Layout


def show_toolchains(layout: Layout) -> None:
    """Show the folders on PATH, and protect them, since the supervisor runs programs from there."""
    layout.show("/etc/resolv.conf")  # This is often a link into /run.
    for folder in filter(os.path.isabs, os.get_exec_path()):
        layout.show(folder)
        layout.protect(folder)
