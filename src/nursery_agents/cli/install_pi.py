"""The `install-pi` command, which installs Pi in the user's cache folder."""

import shlex
import signal

from .._values.start_errors import CannotStartError
from ..pi import install
from ..pi.locate import COMMAND_VARIABLE, PINNED_VERSION, find_pi
from ..process.installing.installer import InstallError
from .exits import FAILED, OK, UsageError
from .terminal import Terminal


def install_pi(*, pi_version: str = PINNED_VERSION, terminal: Terminal) -> int:
    """Install Pi in your cache folder, with Node, rg and fd if need be, and print its command.

    Args:
        pi_version: The version to install. Only the default one is found by itself.
    """
    # SIGTERM then raises KeyboardInterrupt, as Ctrl-C does, so that npm is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = install.install_pi(pi_version, terminal.say)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except (InstallError, OSError) as error:
        terminal.complain(str(error))
        return FAILED
    try:
        in_use = find_pi().command == command
    except CannotStartError:
        in_use = False
    if not in_use:
        terminal.say(
            f"To have children use this Pi, set {COMMAND_VARIABLE} to the command it prints."
        )
    terminal.emit(shlex.join(command) + "\n")
    return OK
