"""The environment, the folder and the command with which a child's processes start."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Final

from .._util.environ import current_environment
from .._values.start_errors import CannotStartError

# With this token a command could have the user's terminal run a program. Only newer versions of
# Pi's command line remove the variable, and Pi's SDK never does.
WITHHELD_VARIABLES: Final[Mapping[str, None]] = {"OSC7577_TOKEN": None}


def environment(*overlays: Mapping[str, str | None]) -> dict[str, str]:
    """Return this process's environment with `overlays` applied. None removes a variable."""
    layers: dict[str, str | None] = {**current_environment()}
    for overlay in overlays:
        layers.update(overlay)
    return {name: value for name, value in layers.items() if value is not None}


def command_in(variable: str) -> list[str]:
    """Return the path or the shell-quoted command in a variable. Raises `CannotStartError`."""
    text = os.environ.get(variable, "").strip()
    try:
        return [text] if os.path.isfile(text) else shlex.split(text)
    except ValueError as error:
        raise CannotStartError(f"{variable} is not a command: {error}") from None


def absolute_command(command: Sequence[str], source: str, advice: str = "") -> tuple[str, ...]:
    """Give a command's program its full path, since a child has another folder and maybe PATH.

    This may block. Raises `CannotStartError`, whose message has `source` and then `advice`.
    """
    program = shutil.which(os.path.expanduser(command[0]))
    if program is None:
        raise CannotStartError(
            f"no such command, or not executable: {command[0]!r} (from {source}){advice}"
        )
    return (os.path.abspath(program), *command[1:])


def require_folder(cwd: Path) -> None:
    """Raise `CannotStartError` if the working folder does not exist. This may block."""
    if not cwd.is_dir():
        raise CannotStartError(f"no such working folder: {cwd}")


def find_own_program(name: str, folders: Iterable[str]) -> str | None:
    """Find a program that this library runs for itself, among PATH's folders. This may block.

    A relative entry is left out, because it may lead into a folder that an agent can write to.
    """
    return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, folders)))
