"""The `install-harness` command, which installs an agent program in the user's cache folder."""

import shlex
import signal

from .._values.harness import PI
from .._values.start_errors import CannotStartError
from ..acp import install
from ..acp.locate import command_variable, find_harness
from ..acp.profiles import PROFILES, package_of
from ..process.installing.installer import InstallError
from .exits import FAILED, OK, UsageError
from .install_pi import install_pi
from .terminal import Terminal


def install_harness(name: str, /, *, terminal: Terminal) -> int:
    """Install Claude Code or Codex in your cache folder, with Node if need be.

    It installs a pinned version of the makers' npm package, and prints its command.

    Args:
        name: claude or codex.
    """
    harness = name.strip().lower()
    if harness == PI:
        return install_pi(terminal=terminal)
    package = package_of(harness)
    if package is None:
        raise UsageError(
            f"this installs {' or '.join(PROFILES)}, and not {name!r:.80}. Install any other agent "
            f"yourself, and put its command in {command_variable('NAME')}"
        )
    # SIGTERM then raises KeyboardInterrupt, as Ctrl-C does, so that npm is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = install.install_harness(package, terminal.say)
    except (InstallError, OSError) as error:
        terminal.complain(str(error))
        return FAILED
    try:
        in_use = find_harness(harness, {}).command == command
    except CannotStartError:
        in_use = False
    if not in_use:
        terminal.say(f"To have children use this install, unset {command_variable(harness)}.")
    terminal.emit(shlex.join(command) + "\n")
    return OK
