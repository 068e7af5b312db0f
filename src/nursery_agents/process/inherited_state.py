"""What a new process would get from this one. One that is kept for later may be out of date."""

import os
import signal
import sys
from contextlib import suppress
from functools import cache

if sys.platform != "win32":
    import resource


def current_heritage() -> object:
    """All but the signals, which Node resets."""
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
    """`os.umask` cannot read it without changing it, for other threads too."""
    with suppress(OSError), open("/proc/self/status", "rb", 0) as status:  # In memory: no wait.
        return status.read(256).partition(b"\nUmask:")[2][:5]
    return None
