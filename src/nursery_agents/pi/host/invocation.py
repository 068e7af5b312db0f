"""Finds the Pi that a shared host loads, and prepares the host's process.

The functions here may block, so call them in a thread.
"""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import attrs

from ..._values.nesting import variables_for_child
from ..._values.start_errors import CannotStartError
from ..invocation import (
    Invocation,
    share_caches,
)
from ..locate import find_pi, pi_package_folder
from ..search_programs import search_path
from . import needs

_PROGRAM: Final = Path(__file__).with_name("main.mjs")


@attrs.frozen
class Installation:
    """The parts of a command that runs Pi.

    Attributes:
        node: Node's path, and the options for Node.
        folder: The folder of Pi's npm package.
        args: The arguments for Pi.
    """

    node: tuple[str, ...]
    folder: Path
    args: tuple[str, ...]


def find_installation(
    command: Sequence[str] | None, env: Mapping[str, str], *, shares_extensions: bool
) -> Installation:
    """Split Pi's command into its parts. Raises `CannotStartError` if a host cannot use it.

    A wrapper script is refused, because a host loads Pi directly and would skip the wrapper's work.
    """
    words = find_pi(command).command
    if env.get("PI_CODING_AGENT_DIR", "")[:1] not in "/~":
        raise CannotStartError("PI_CODING_AGENT_DIR is relative, so each folder has its own")
    script_index = _index_of_script(words)
    script = words[script_index]
    args = words[script_index + 1 :]
    folder = pi_package_folder(script)
    if folder is None:
        raise CannotStartError(f"{script} is not Pi's own script in an npm package")
    node = words[0] if script_index > 0 else shutil.which("node", path=env.get("PATH"))
    if node is None:
        raise CannotStartError("there is no node on PATH")
    why = needs.of_arguments(args, shares_extensions=shares_extensions)
    if why:
        raise CannotStartError(why)
    return Installation((os.path.abspath(node), *words[1:script_index]), folder, args)


def _index_of_script(words: Sequence[str]) -> int:
    """Return the index of Pi's script in a command, which may begin with Node and its options."""
    if os.path.basename(words[0]) in ("node", "nodejs"):
        for index, word in enumerate(words[1:], start=1):
            if not word.startswith("-"):
                return index
    return 0


def heartbeat_seconds(hang_timeout: float) -> float:
    """Return the seconds between the heartbeats of a host that has nothing else to send."""
    return min(1.0, hang_timeout / 4)


def prepare_host(
    pi: Installation, env: Mapping[str, str], hang_timeout: float, scratch: str, temp_root: str
) -> Invocation:
    """Return how to start a host, whose TMPDIR is `scratch`."""
    share_caches(scratch, temp_root)
    seconds = (heartbeat_seconds(hang_timeout), hang_timeout)
    argv = [*pi.node, str(_PROGRAM), str(pi.folder), *map(json.dumps, seconds)]
    cwd = scratch
    # The host runs in our own folder if that exists, so that relative paths in Pi's settings mean
    # what they would for most Pi processes.
    with suppress(FileNotFoundError):
        cwd = os.getcwd()
    return Invocation(
        argv, cwd, {**env, **search_path(env), **variables_for_child(env, None), "TMPDIR": scratch}
    )
