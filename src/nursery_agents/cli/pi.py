"""`nursery-agents pi`"""

import os
import signal

from ..pi.locate import CannotStartError, find_pi
from .terminal import FAILED, complain


def pi(*arguments: str) -> int:
    """Run the Pi that children use, with these arguments. Use it to log in."""
    try:
        command = find_pi().command
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would too.
        os.execv(command[0], [*command, *arguments])
    except (CannotStartError, OSError) as error:
        complain(str(error))
        return FAILED
