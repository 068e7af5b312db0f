"""The state that a new process would inherit from this process.

A process that is started once and used for later children is out of date when this state changes.
"""

import os
import signal
import sys
from contextlib import suppress
from functools import cache

if sys.platform != "win32":
    import resource


def current_inherited_state() -> object:
    """Return the resource limits, user, groups and umask, as a value to compare.

    The ignored signals are left out, because they do not matter to Node, which resets them.
    """
    return (
        list(map(resource.getrlimit, _limits())),
        (os.getuid(), os.geteuid(), os.getgid(), os.getegid(), os.getgroups()),
        _umask(),
    )


def ignored_signals() -> list[int]:
    return [each for each in signal.valid_signals() if signal.getsignal(each) == signal.SIG_IGN]


@cache
def _limits() -> list[int]:
    return [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def _umask() -> bytes | None:
    """Read the umask from /proc, if there is one. That file is in memory, so this does not block.

    `os.umask` cannot read the umask without changing it, which other threads would notice.
    """
    with suppress(OSError), open("/proc/self/status", "rb", 0) as status:
        return status.read(256).partition(b"\nUmask:")[2][:5]
    return None
