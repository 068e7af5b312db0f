"""Refusing a sandbox in which root could not use another user's folder. All of this may block.

Root has no privileges in a whole sandbox. In a container, a project often belongs to another user.
"""

import os
from pathlib import Path

from .layout import Access, Layout, SandboxError
from .user_setup import UserSetup


def require_permissions(layout: Layout, user: UserSetup) -> None:
    if os.getuid() != 0:
        return
    confinement = user.confinement
    folders = map(layout.real_path, (confinement.cwd, *confinement.repositories))
    for path in (*folders, *user.written):
        wanted = os.W_OK if layout.access(path) is Access.WRITE else os.R_OK
        for each, mode in ((path, wanted), *((folder, os.X_OK) for folder in path.parents)):
            if _needs_privileges(each, mode):
                raise SandboxError(
                    f"root has no privileges in a sandbox, and so could not use {each}, which "
                    "belongs to another user. Run your program as that user"
                )


def _needs_privileges(path: Path, mode: int) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    is_in_group = status.st_gid in (os.getgid(), *os.getgroups())
    return status.st_uid != 0 and not (status.st_mode >> (3 if is_in_group else 0)) & mode
