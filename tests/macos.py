"""An imitation of macOS on Linux, as strict as its man pages and psutil's notes.

The keeper server runs this file's source before its own, so the file imports only what the server
can import.
"""

import ctypes
import errno
import os
import select
import sys
import types

import psutil

SOCKET_PATH_BYTES = 104  # See unix(4).
_PIDFD_OPEN = 434
_APPLES_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")


def platform_of(module):
    """Return a stand-in for `sys` that makes the module think that it runs on macOS."""
    return types.SimpleNamespace(**{**vars(module.sys), "platform": "darwin"})


class _Kqueue:
    """A kqueue that can only watch for a process's exit, by a pidfd that is then readable too."""

    def __init__(self):
        self._fd = None

    def control(self, changes, max_events):
        [(pid, kind, flags)] = changes
        assert (kind, flags, max_events) == (select.KQ_FILTER_PROC, select.KQ_NOTE_EXIT, 0)
        self._fd = ctypes.CDLL(None).syscall(ctypes.c_long(_PIDFD_OPEN), pid, 0)
        # macOS cannot watch a zombie either.
        if self._fd < 0 or select.select([self._fd], [], [], 0)[0]:
            raise OSError(errno.ESRCH, os.strerror(errno.ESRCH))

    def fileno(self):
        return self._fd

    def __del__(self):
        if self._fd is not None and self._fd >= 0:
            os.close(self._fd)


def _close_queues():
    """Close all imitated kqueues, because by kqueue(2) a fork does not inherit a queue."""
    for name in os.listdir("/proc/self/fd"):
        try:
            if "pidfd" in os.readlink(f"/proc/self/fd/{name}"):
                os.close(int(name))
        except FileNotFoundError:  # That descriptor belonged to `listdir`.
            pass


def _hide_apples_environments(environ):
    def hiding(process):
        program = process.exe()
        is_apples = program.startswith(_APPLES_FOLDERS) and "python" not in program
        return {} if is_apples and "node" not in program else environ(process)

    return hiding


def imitate_in_keeper_server():
    real_platform = sys.platform
    sys.platform = "darwin"
    from keepers import system  # Imported so, the module uses no subreapers and no pidfds.

    system.sys = platform_of(system)
    sys.platform = real_platform
    select.KQ_FILTER_PROC = -5
    select.KQ_NOTE_EXIT = 0x80000000
    select.kqueue = _Kqueue
    select.kevent = lambda pid, kind, fflags: (pid, kind, fflags)
    os.register_at_fork(after_in_child=_close_queues)
    psutil.Process.environ = _hide_apples_environments(psutil.Process.environ)


def bootstrap(original):
    """Return the keeper server's start-up code, with the imitation put before it."""
    with open(__file__) as source:
        prelude = f"exec({source.read()!r}); imitate_in_keeper_server(); from keepers.server"
    return original.replace("from keepers.server", prelude)
