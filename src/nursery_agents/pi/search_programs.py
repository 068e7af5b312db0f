"""Finds the programs `rg` and `fd`, which Pi's tools `grep` and `find` run.

The functions here may block, so call them in a thread.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from .locate import search_tools_folder
from .settings import Settings


class SearchProgram(NamedTuple):
    """A program that one of Pi's tools needs.

    Attributes:
        names: The names that Pi tries, in order.
        flag: A flag that Pi passes, and that old versions of the program refuse.
    """

    tool: str
    names: tuple[str, ...]
    flag: str
    conda_package: str

    @property
    def name(self) -> str:
        return self.names[0]

    def find(self, first: Iterable[Path] = ()) -> str | None:
        """Return the copy that a child would run, from `first`, PATH or `install-pi`'s folder."""
        folders = [*map(str, first), *os.get_exec_path(), str(search_tools_folder())]
        paths = (shutil.which(name, path=folder) for name in self.names for folder in folders)
        return next(filter(None, paths), None)

    def works(self, path: str | Path) -> bool:
        """Return whether the copy at `path` runs, and is new enough for Pi."""
        try:
            argv = [str(path), self.flag, "--version"]
            subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return False
        return True


SEARCH_PROGRAMS: Final = (
    SearchProgram("grep", ("rg",), "--json", "ripgrep >=13"),
    SearchProgram("find", ("fd", "fdfind"), "--no-require-git", "fd-find >=9"),
)
HOW_TO_INSTALL_BY_HAND: Final = "install ripgrep and fd 8.7+ with your system's package manager"


def search_path(env: Mapping[str, str]) -> dict[str, str]:
    """Return a new PATH for `env`, if Pi needs the programs that `install-pi` fetched.

    Our folder comes last, so that the user's own copies win.
    """
    folder = str(search_tools_folder())
    path = env.get("PATH", os.defpath)
    if not os.path.isdir(folder) or all(_is_on(path, program) for program in SEARCH_PROGRAMS):
        return {}
    return {"PATH": os.pathsep.join([path, folder])}


def missing_programs(settings: Settings, tools: set[str]) -> dict[str, str]:
    """Map each of `tools` whose program Pi would not find to that program's name."""
    if not settings.is_offline:  # A Pi that is online downloads a missing program.
        return {}
    return {
        program.tool: program.name
        for program in SEARCH_PROGRAMS
        if program.tool in tools
        and not (settings.agent_folder / "bin" / program.name).exists()
        and not _is_on(settings.env.get("PATH", os.defpath), program)
    }


def _is_on(path: str, program: SearchProgram) -> bool:
    return any(shutil.which(name, path=path) for name in program.names)
