"""Installs Pi in the user's cache, with `rg` and `fd` if the machine lacks them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Final

from .._values.context import cache_folder
from ..process.installing.installer import (
    HOW_TO_FETCH,
    Installer,
    InstallError,
    can_fetch,
    open_installer,
)
from .locate import managed_paths, search_tools_folder
from .search_programs import HOW_TO_INSTALL_BY_HAND, SEARCH_PROGRAMS, SearchProgram

_PACKAGE: Final = "@earendil-works/pi-coding-agent"


def install_pi(version: str, say: Callable[[str], None]) -> tuple[str, ...]:
    """Install `version` unless it is installed, and return the command that runs it."""
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", version):
        raise ValueError(f"{version!r} is not an exact version, such as 1.10.0")
    paths = managed_paths(version)
    with open_installer(say) as installer:

        def check(runtime: Path, env: Mapping[str, str]) -> None:
            installer.run("the new Pi", [runtime, paths[1], "--version"], env)

        installer.install(f"Pi {version}", f"{_PACKAGE}@{version}", paths, check)
        _add_search_programs(installer)
    return tuple(map(str, paths))


def _add_search_programs(installer: Installer) -> None:
    """Fetch `rg` and `fd` if needed. Pi runs without them, so a failure is only reported."""
    for program in SEARCH_PROGRAMS:
        found = program.find()
        if found is None or not program.works(found):
            try:
                _add_search_program(installer, program, found)
            except (InstallError, OSError) as error:
                installer.say(
                    f"Pi's tool {program.tool} will not work without {program.name}: {error} "
                    f"You can also {HOW_TO_INSTALL_BY_HAND}."
                )


def _add_search_program(installer: Installer, program: SearchProgram, unusable: str | None) -> None:
    # Only the link goes on a child's PATH, and not the package's other programs.
    folder = cache_folder() / program.name
    marker = search_tools_folder() / program.name
    if unusable and unusable != str(marker) and Path(unusable).name == program.name:
        raise InstallError(f"{unusable} comes first, and is too old or broken. Remove it.")
    if not can_fetch():
        raise InstallError(f"to have it fetched, {HOW_TO_FETCH} and try again.")
    installer.say(f"No usable {program.name} on PATH. Fetching one from conda-forge...")
    marker.unlink(missing_ok=True)
    installer.fetch(program.name, program.conda_package, folder)
    marker.parent.mkdir(exist_ok=True)
    marker.symlink_to(os.path.relpath(folder / "bin" / program.name, marker.parent))
    if not program.works(marker):
        marker.unlink()
        raise InstallError("conda-forge's build does not run on this machine.")
