"""Keeps an agent from other sessions, and the supervisor from the agent's links to sessions."""

import os
from pathlib import Path

from ..._values.context import Context, Forked, Persistent
from ..._values.lifecycle import StopReason
from ..._values.start_errors import CannotStartError
from ..locks import lock_file_of


def require_no_link_in_reach(context: Context, writable: list[Path]) -> None:
    """Raise `CannotStartError` if the way to a session has a link that an agent may have made."""
    if not isinstance(context, Forked | Persistent):
        return
    for path in (context.session_file, *context.session_file.parents):
        if path.is_symlink() and any(map(path.parent.resolve().is_relative_to, writable)):
            raise CannotStartError(
                f"the session is reached through the link {path}, which an agent in this sandbox "
                "could point anywhere. Name the link's target",
                StopReason.SESSION_ERROR,
            )


def session_files(context: Context, writable: list[Path]) -> list[Path]:
    """Return what must be read-only of a persistent session, whose lock is beside its file."""
    if not isinstance(context, Persistent):
        return []
    file = context.session_file
    folder = Path(os.path.realpath(file.parent))
    if context.by_path or any(each.is_relative_to(folder) for each in writable):
        return [file, lock_file_of(file)]
    return [folder]
