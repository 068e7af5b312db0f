"""The programs `rg` and `fd`, which Pi's tools `grep` and `find` run. All of this may block."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Final, NamedTuple

from .locate import search_tools_folder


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
        """The copy that a child runs: in the folders `first`, on PATH, or from `install-pi`."""
        folders = [*map(str, first), *os.get_exec_path(), str(search_tools_folder())]
        paths = (shutil.which(name, path=folder) for name in self.names for folder in folders)
        return next(filter(None, paths), None)

    def works(self, path: str | Path) -> bool:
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
