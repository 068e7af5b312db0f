"""Keeping the user's programs at work in a sandbox. All of this may block."""

import os
from contextlib import suppress
from typing import Final

from .layout import Access, Layout, SandboxError
from .settings_files import FILE_VARIABLES
from .user_setup import MOVABLE, UserSetup
from .variables import PATH_VARIABLES

# Looking up a host or a user, and running any program on NixOS, need these parts of /run.
_IN_RUN: Final = (
    *("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd", "/run/current-system"),
    *("/run/opengl-driver", "/run/systemd/userdb"),
)
_SIGNS_OF_AN_ENVIRONMENT: Final = ("pyvenv.cfg", "conda-meta")
_SIGNS_OF_A_PREFIX: Final = (*_SIGNS_OF_AN_ENVIRONMENT, "lib", "libexec", ".bin")


def show_toolchains(layout: Layout, user: UserSetup) -> None:
    """Show what the agent's programs need, and protect the programs that the supervisor runs."""
    for path in _IN_RUN:
        if os.access(path, os.F_OK):
            layout.show(path)
    for folder in dict.fromkeys(user.paths(user.env.get("PATH", os.defpath))):
        if layout.access(folder) is not Access.READ or str(layout.real_path(folder)) != folder:
            prefix = os.path.dirname(folder.rstrip("/"))
            if _has_any(prefix, _SIGNS_OF_A_PREFIX):
                user.show(prefix)
            user.show(folder)
    for name in (*PATH_VARIABLES, *FILE_VARIABLES, *MOVABLE.keys() - {"XDG_STATE_HOME"}):
        for path in user.paths(user.env.get(name, "")):
            user.show(path)
    for folder in dict.fromkeys(filter(os.path.isabs, os.get_exec_path())):
        _protect_programs(layout, user, folder)


def _protect_programs(layout: Layout, user: UserSetup, folder: str) -> None:
    """Keep the agent from adding a program to a folder on the supervisor's PATH."""
    real = layout.real_path(folder)
    link = layout.link_in_reach(folder)
    if link is not None and not any(map(link.is_relative_to, user.written)):
        raise SandboxError(
            f"PATH leads through the link {link}, which its agent could point at programs of its "
            "own. Put the link's target on PATH in its place"
        )
    if layout.access(real) is not Access.WRITE or {real, real.parent} & user.written:
        return
    own = layout.real_path(user.confinement.cwd)
    if own.is_relative_to(real):
        raise SandboxError(
            f"the agent's folder is on PATH, so programs that the agent writes would run outside. "
            f"Take {folder} off PATH, or name it in `write`"
        )
    if not any(map(real.is_relative_to, user.written)):
        with suppress(OSError):  # The agent could otherwise make the folder.
            real.mkdir(parents=True, exist_ok=True)
    is_environment = real.parent != own and _has_any(str(real.parent), _SIGNS_OF_AN_ENVIRONMENT)
    layout.protect(real.parent if is_environment else real)


def _has_any(folder: str, names: tuple[str, ...]) -> bool:
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in names)
