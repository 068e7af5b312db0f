"""Installs a harness in the user's cache, and reads what is installed. All of this may block.

Nothing here starts an agent, not even for its version, since these programs call home.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from ..process.installing.installer import InstallError, open_installer
from .locate import managed_paths
from .profile import Package

_PLATFORM_BUILD: Final = re.compile(r"-(linux|darwin)-")


def install_harness(package: Package, say: Callable[[str], None]) -> tuple[str, ...]:
    """Install the package unless it is installed, and return the command that runs it."""
    paths = marker, script = managed_paths(package)
    with open_installer(say) as installer:
        if explain_gap(package, script) is not None:
            marker.unlink(missing_ok=True)
        installer.install(
            f"{package.program} {package.version}",
            f"{package.name}@{package.version}",
            paths,
            lambda *_: _require_whole(package, script),
        )
    return tuple(map(str, paths))


def find_script(package: Package, command: Sequence[str]) -> Path | None:
    """Return the word of a command that is a file of the package, if there is such a word."""
    files = (Path(word) for word in command if os.path.isfile(word))
    return next((file for file in files if _folder_of(package, file)), None)


def installed_version(package: Package, script: Path) -> str | None:
    """Return the version of the package to which `script` belongs."""
    folder = _folder_of(package, script)
    return None if folder is None else str(_manifest(folder).get("version"))


def explain_gap(package: Package, script: Path) -> str | None:
    """Say what the package to which `script` belongs lacks on this machine, or return None.

    The agent itself is a binary, which a dependency has in one optional package for each platform.
    npm succeeds even if it could not fetch that package.
    """
    folder = _folder_of(package, script) if script.exists() else None
    if folder is None:
        return f"the command {package.program} is missing"
    for name in _manifest(folder).get("dependencies", {}):
        dependency = _find_dependency(folder, name)
        if dependency is None:
            return f"the package {name} is missing"
        optional = _manifest(dependency).get("optionalDependencies", {})
        builds = [_find_dependency(dependency, each) for each in filter(_is_build, optional)]
        if builds and not any(_has_program(build) for build in builds if build):
            return f"the binary of {name} for this platform is missing"
    return None


def _require_whole(package: Package, script: Path) -> None:
    gap = explain_gap(package, script)
    if gap is not None:
        raise InstallError(f"npm has finished, but {gap}. Its download may have failed.")


def _folder_of(package: Package, file: Path) -> Path | None:
    folders = file.resolve().parents
    return next((each for each in folders if _manifest(each).get("name") == package.name), None)


def _manifest(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        manifest = json.loads((folder / "package.json").read_bytes())
        if isinstance(manifest, dict):
            return manifest
    return {}


def _find_dependency(folder: Path, name: str) -> Path | None:
    """Return the folder in which Node finds a package, for a file in `folder`."""
    places = (each / "node_modules" / name for each in (folder, *folder.parents))
    return next((place.resolve() for place in places if place.is_dir()), None)


def _is_build(name: str) -> bool:
    return _PLATFORM_BUILD.search(name) is not None


def _has_program(folder: Path) -> bool:
    return any(path.is_file() and os.access(path, os.X_OK) for path in folder.rglob("*"))
