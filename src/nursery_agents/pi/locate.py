"""Finds the command that runs Pi, and names the folders that `install-pi` manages."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import attrs

from .._values.context import cache_folder
from .._values.start_errors import CannotStartError
from ..process.environment import absolute_command, command_in

PINNED_VERSION: Final = "1.10.0"
COMMAND_VARIABLE: Final = "NURSERY_AGENTS_PI"
_PI_SCRIPTS: Final = ("dist/cli.js", "dist/bundle/cli.js")
_HOW_TO_INSTALL: Final = "Run `nursery-agents install-pi`"


@attrs.frozen
class FoundPi:
    """The command that runs Pi, and words for the user that say where it was found."""

    command: tuple[str, ...]
    source: str


def search_tools_folder() -> Path:
    """Return the folder in which `install-pi` puts `rg` and `fd`."""
    return cache_folder() / "search-tools"


def managed_folder(version: str) -> Path:
    return cache_folder() / f"pi-{version}"


def managed_paths(version: str) -> tuple[Path, Path]:
    """Return the link to Node, which the installer makes last, and Pi's script."""
    folder = managed_folder(version)
    return folder / "node", folder / "node_modules" / ".bin" / "pi"


def managed_command(version: str = PINNED_VERSION) -> tuple[str, ...] | None:
    """Return the command for the Pi that `install-pi` installed, if that install is complete.

    The command names Node by its path, so the agent's own commands keep the user's PATH and Node.
    """
    command = managed_paths(version)
    return tuple(map(str, command)) if all(path.exists() for path in command) else None


def find_pi(command: Sequence[str] | None = None) -> FoundPi:
    """Find Pi in `command`, `NURSERY_AGENTS_PI`, PATH or the managed install, in that order."""
    if command is not None:
        return _resolve(command, "command=")
    words = command_in(COMMAND_VARIABLE)
    if words:
        return _resolve(words, COMMAND_VARIABLE)
    if shutil.which("pi"):
        return _resolve(["pi"], "PATH")
    managed = managed_command()
    if managed:
        return FoundPi(managed, "the managed install")
    raise CannotStartError(f"Pi is not installed. {_HOW_TO_INSTALL}, or set {COMMAND_VARIABLE}.")


def pi_package_folder(script: str) -> Path | None:
    """Return the folder of Pi's npm package, if `script` is Pi's own script."""
    real = os.path.realpath(script)
    for ending in _PI_SCRIPTS:
        if real.endswith(f"/{ending}"):
            folder = Path(real.removesuffix(ending))
            with suppress(FileNotFoundError, ValueError):
                if "piConfig" in json.loads((folder / "package.json").read_bytes()):
                    return folder
    return None


def _resolve(command: Sequence[str], source: str) -> FoundPi:
    advice = f". Correct it, or drop it and {_HOW_TO_INSTALL.lower()}."
    return FoundPi(absolute_command(command, source, advice), source)
