"""The `pi` command, which replaces this process with the Pi that children use."""

import os
import signal

from .._values.start_errors import CannotStartError
from ..pi.locate import find_pi
from .exits import FAILED
from .terminal import Terminal


def pi(*arguments: str, terminal: Terminal) -> int:
    """Run the Pi that children use, with these arguments. Use it to log in."""
    try:
        command = find_pi().command
        # Python ignores SIGPIPE, and Pi would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(command[0], [*command, *arguments])
    except (CannotStartError, OSError) as error:
        terminal.complain(str(error))
        return FAILED
