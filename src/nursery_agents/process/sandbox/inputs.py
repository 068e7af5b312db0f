"""Refusing an agent's links among the files that the supervisor opens for a sandboxed agent.

Those files are images, agent files and sessions. All of this may block.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from ..._values.context import Context, Forked, Persistent
from ..._values.lifecycle import StopReason
from ..._values.sandbox import Confinement
from ..._values.start_errors import CannotStartError
from .layout import Layout, SandboxError
from .reach import is_in_reach


def refuse_links_out_of_sight(
    layout: Layout, confinement: Confinement, files: Iterable[Path]
) -> None:
    """Raise `SandboxError` if an agent may have linked a file to what the sandbox hides."""
    for file in files:
        if layout.is_visible(file):
            continue
        link = layout.link_in_reach(file) or _link_in_writable_folder(confinement, file)
        if link is not None:
            raise SandboxError(f"the link {link} leads {file} out of its sandbox's sight")


def refuse_links_out_of_reach(confinement: Confinement, files: Iterable[Path]) -> None:
    """Raise `SandboxError` if an agent may have linked a file to a place outside its own folders.

    This is for a sandbox on another machine, of which nothing tells here what it hides.
    """
    for file in files:
        link = _link_in_writable_folder(confinement, file)
        if link is not None and not is_in_reach(confinement, file.resolve()):
            raise SandboxError(f"the link {link} leads {file} out of its agent's folder")


def refuse_links_to_session(confinement: Confinement, context: Context) -> None:
    """Raise `CannotStartError` if the way to a session has a link that an agent may have made."""
    if not isinstance(context, Forked | Persistent):
        return
    link = _link_in_writable_folder(confinement, context.session_file)
    if link is not None:
        raise CannotStartError(
            f"the session is reached through the link {link}, which an agent in this sandbox "
            "could point anywhere. Name the link's target",
            StopReason.SESSION_ERROR,
        )


def _link_in_writable_folder(confinement: Confinement, file: Path) -> Path | None:
    links = filter(os.path.islink, (file, *file.parents))
    return next((link for link in links if is_in_reach(confinement, link.parent.resolve())), None)
