"""Finds the command of a harness, and names the folders that `install-harness` manages."""

import difflib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from .._values.context import cache_folder
from .._values.harness import PI
from .._values.start_errors import CannotStartError
from ..process.environment import absolute_command, command_in
from .profile import Package
from .profiles import PROFILES, package_of

_VARIABLE_START: Final = "NURSERY_AGENTS_HARNESS_"


class FoundHarness(NamedTuple):
    """The command that runs an agent, and words for the user that say where it was found."""

    command: tuple[str, ...]
    source: str


def command_variable(harness: str) -> str:
    """Return the name of the variable that may have a harness's command."""
    return _VARIABLE_START + harness.upper().replace("-", "_")


def named_by_variables() -> list[str]:
    """Return each harness whose command is in a variable."""
    variables = (name for name in sorted(os.environ) if name.startswith(_VARIABLE_START))
    names = (name.removeprefix(_VARIABLE_START).lower() for name in variables)
    return [name for name in names if os.environ.get(command_variable(name), "").strip()]


def explain_unknown(harness: str, commands: Mapping[str, Sequence[str]]) -> str | None:
    """Say that there is no such harness, or return None. This does not block."""
    if harness in commands or harness in PROFILES or os.environ.get(command_variable(harness)):
        return None
    names = [*dict.fromkeys([PI, *PROFILES, *commands, *named_by_variables()])]
    known = ", ".join(names)
    like = difflib.get_close_matches(harness, names, n=1)
    if like:
        return f"there is no harness {harness!r}, only {known}. Did you mean {like[0]!r}?"
    return (
        f"there is no harness {harness!r}, only {known}. To add an agent that speaks ACP, give its "
        f"command in the runner's `harnesses`, or in {command_variable(harness)}"
    )


def managed_paths(package: Package) -> tuple[Path, Path]:
    """Return the link to Node, which the installer makes last, and the agent's script."""
    folder = cache_folder() / f"{package.program}-{package.version}"
    return folder / "node", folder / "node_modules" / ".bin" / package.program


def managed_command(package: Package) -> tuple[str, ...] | None:
    """Return the command that `install-harness` has installed, if that install is complete."""
    command = managed_paths(package)
    return tuple(map(str, command)) if all(path.exists() for path in command) else None


def find_harness(harness: str, commands: Mapping[str, Sequence[str]]) -> FoundHarness:
    """Look in `commands`, the harness's variable, the managed install and PATH, in that order."""
    if harness in commands:
        return _resolve(commands[harness], "harnesses=")
    variable = command_variable(harness)
    words = command_in(variable)
    if words:
        return _resolve(words, variable)
    package = package_of(harness)
    if package is None:
        raise CannotStartError(explain_unknown(harness, commands) or f"{variable} is blank")
    managed = managed_command(package)
    if managed is not None:
        return FoundHarness(managed, "the managed install")
    if shutil.which(package.program):
        return _resolve([package.program], "PATH")
    raise CannotStartError(f"it is not installed. Run `nursery-agents install-harness {harness}`")


def _resolve(command: Sequence[str], source: str) -> FoundHarness:
    return FoundHarness(absolute_command(command, source), source)
