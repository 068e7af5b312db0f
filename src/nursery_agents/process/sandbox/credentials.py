"""The usual places of a user's credentials, which a sandbox hides. All of this may block."""

from pathlib import Path
from typing import Final

from .layout import Layout

_IN_HOME: Final = (".ssh", ".gnupg", ".aws", ".netrc")


def hide_credentials(layout: Layout) -> None:
    for name in _IN_HOME:
        layout.hide(Path.home() / name)
