"""`nursery-agents install-pi`"""

import shlex
import signal

from ..pi import install
from ..pi.locate import COMMAND_VARIABLE, PINNED_VERSION, CannotStartError, find_pi
from .terminal import FAILED, OK, UsageError, complain, say


def install_pi(*, pi_version: str = PINNED_VERSION) -> int:
    """Install Pi in your cache folder, with Node, rg and fd if need be, and print its command.

    Args:
        pi_version: The version to install. Only the default one is found by itself.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that npm is stopped too.
    try:
        command = install.install_pi(pi_version, say)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except (install.InstallError, OSError) as error:
        complain(str(error))
        return FAILED
    try:
        in_use = find_pi().command == command
    except CannotStartError:
        in_use = False
    if not in_use:
        say(f"To have children use this Pi, set {COMMAND_VARIABLE} to the command it prints.")
    print(shlex.join(command))
    return OK
