"""The system calls that keepers need, some of which Python lacks, or lacks in some builds."""

import ctypes
import errno
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final

# Conda's Pythons have no pidfd functions, and glibc has them only since 2.36.
_PIDFD_SEND_SIGNAL: Final = 424
_PIDFD_OPEN: Final = 434
_PR_SET_NAME: Final = 15
_PR_SET_CHILD_SUBREAPER: Final = 36
WATCH_OUTLASTS_FORK: Final = sys.platform == "linux"  # A fork inherits a pidfd, not a kqueue.
_LONGEST_WAIT: Final = 86_400.0  # `select` refuses infinity.

if sys.platform == "linux":
    _libc: Final = ctypes.CDLL(None, use_errno=True)
    _prctl: Final = _libc.prctl
    _syscall: Final = _libc.syscall


def _call(function: Callable[..., int], *arguments: int) -> int:
    """Call a C function, and raise `OSError` if it fails."""
    result = function(*map(ctypes.c_long, arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def become_subreaper() -> bool:
    """Have orphans among our descendants become our children. Return whether that worked."""
    if sys.platform == "linux":
        with suppress(OSError):
            return _call(_prctl, _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    return False


def set_name(name: bytes) -> None:
    """Set the name that `top` shows for this process, so that `killall python` misses it."""
    if sys.platform == "linux":
        _prctl(_PR_SET_NAME, name, None, None, None)


def watch_exit(pid: int) -> int | None:
    """Return a descriptor that is readable once the process has exited, if the system can.

    Raises:
        ProcessLookupError: If the process is gone already.
    """
    try:
        if sys.platform == "linux":
            return _call(_syscall, _PIDFD_OPEN, pid, 0)
        if hasattr(select, "kqueue"):
            queue = select.kqueue()  # Python closes the queue when this function returns.
            watch = select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)
            queue.control([watch], 0)
            return os.dup(queue.fileno())
    except OSError as error:
        if error.errno == errno.ESRCH:
            raise
    return None


def send_signal(pid: int, number: int, is_still_ours: Callable[[], bool]) -> None:
    """Signal a process, but not another process that has since been given the same pid.

    A pidfd names one process for good, so a check that is made after opening the pidfd stays true.
    Without pidfds, a mistake needs the pid to be reused between the check and the next system call.
    """
    with suppress(ProcessLookupError, PermissionError):
        pidfd = watch_exit(pid) if sys.platform == "linux" else None
        if sys.platform == "linux" and pidfd is not None:
            try:
                if is_still_ours():
                    _call(_syscall, _PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)
            finally:
                os.close(pidfd)
        elif is_still_ours():
            os.kill(pid, number)


class Waker:
    """Waits for descriptors, a deadline and SIGCHLD at the same time.

    SIGCHLD must have a handler, which `Spawner` gives it. A forked process needs a new waker.
    """

    def __init__(self) -> None:
        self._signals, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)

    def wait(
        self, fds: Iterable[int | None], deadline: float, to_write: Iterable[int] = ()
    ) -> list[int]:
        """Wait for a signal, the deadline or any descriptor. Return which `fds` are readable."""
        timeout = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
        watched = [self._signals, *(fd for fd in fds if fd is not None)]
        readable = select.select(watched, to_write, [], timeout)[0]
        if self._signals in readable:
            os.read(self._signals, 4096)
        return readable


def reap(options: int = 0) -> Iterator[tuple[int, int]]:
    """Yield the pid and status of each child that has a status to collect, without blocking."""
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG | options)
            if pid == 0:
                return
            yield pid, status
