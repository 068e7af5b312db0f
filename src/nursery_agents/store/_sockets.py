"""The sockets in the private folder beside a store. Everything here may block.

    store.db-live/
        <name>                  an owner: a supervisor that takes commands
        <name>.<id's start>     a watcher, which owners notify when they have written that child
        <name>.                 a watcher of all children

A name is a pid, a digest of that process's start time, and some random digits. The kernel closes a
dead process's sockets, so a refused connection proves that an owner is gone, even after a reboot or
from another container.
"""

import os
import re
import socket
import stat
import struct
import sys
import zlib
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final
from weakref import WeakSet

import psutil
import trio

from ..process.sockets import bind_privately, short_address
from ._database import StoreError
from ._files import live_folder, make_live_folder

_NAME: Final = re.compile(
    r"(?P<identity>(?P<pid>\d{1,9})-[0-9a-f]{6})[0-9a-f]{6}(?:\.(?P<topic>\w*))?"
)
_TOPIC_CHARS: Final = 4  # A socket's path must be short, and a needless notice does no harm.

_not_for_forks: WeakSet[trio.socket.SocketType] = WeakSet()


class Sockets:
    """Makes, reaches and removes the sockets of one store's owners and watchers."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self.folder = live_folder(store)

    def listen(self) -> tuple[str, socket.socket]:
        """Become an owner. Return the owner's name and its listening socket."""
        name, listener = self._bind("", socket.SOCK_STREAM)
        listener.listen(socket.SOMAXCONN)
        return name, listener

    def bind_watcher(self, child_id: str = "") -> tuple[str, socket.socket]:
        """Become a watcher of one child, or by default of all. Return the name and the socket."""
        return self._bind(f".{child_id[:_TOPIC_CHARS]}", socket.SOCK_DGRAM)

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def notify_watchers(self, child_ids: Collection[str]) -> None:
        """Notify the watchers of these children that the store has changed."""
        topics = {"", *(child_id[:_TOPIC_CHARS] for child_id in child_ids)}
        for match in self._names():
            if match["topic"] in topics:
                # A watcher whose queue is full has been notified already. If the folder is no
                # longer private, no watcher is notified, and the write still counts.
                with suppress(OSError, StoreError), self.connect(match[0]) as watcher:
                    watcher.send(b".")

    def connect(self, name: str) -> socket.socket:
        """Connect to an owner or a watcher without waiting for it. Raises `OSError`."""
        match = _NAME.fullmatch(name)
        if match is None:
            raise ConnectionRefusedError(f"{name!r} is not an owner's name")
        self._require_private()
        kind = socket.SOCK_STREAM if match["topic"] is None else socket.SOCK_DGRAM
        with ExitStack() as unless_connected, short_address(self.folder / name) as address:
            connection = unless_connected.enter_context(socket.socket(socket.AF_UNIX, kind))
            connection.setblocking(False)
            connection.connect(address)
            unless_connected.pop_all()
        return connection

    def is_alive(self, name: str) -> bool:
        try:
            with self.connect(name) as connection:
                return not _listener_is_gone(connection)
        except ConnectionRefusedError:
            return False
        except FileNotFoundError:  # Somebody may have deleted the socket, which proves nothing.
            return _process_lives(name)
        except BlockingIOError:  # The listener's queue is full.
            return True

    def live_pids(self) -> list[int]:
        """Return the pids of the supervisors that have the store open."""
        owners = (match for match in self._names() if match["topic"] is None)
        return [int(owner["pid"]) for owner in owners if self.is_alive(owner[0])]

    def has_users(self) -> bool:
        """Whether any supervisor has the store open, or any program is watching the store."""
        return any(self.is_alive(match[0]) for match in self._names())

    def sweep(self) -> None:
        """Remove the sockets that dead processes have left."""
        for match in self._names():
            with suppress(OSError):
                if not _process_lives(match[0]) and not self.is_alive(match[0]):
                    self.remove(match[0])

    def _names(self) -> list[re.Match[str]]:
        with suppress(OSError):
            return list(filter(None, map(_NAME.fullmatch, os.listdir(self.folder))))
        return []

    def _bind(self, suffix: str, kind: int) -> tuple[str, socket.socket]:
        make_live_folder(self._store)
        self._require_private()
        name = f"{_identity(os.getpid())}{os.urandom(3).hex()}{suffix}"
        return name, bind_privately(self.folder / name, kind)

    def _require_private(self) -> None:
        status = self.folder.lstat()
        mine = status.st_uid == os.geteuid() and stat.S_ISDIR(status.st_mode)
        if not mine or status.st_mode & 0o077:
            raise StoreError(f"{self.folder} must be a folder of your own, with mode 700")


def keep_from_forks(connection: trio.socket.SocketType) -> trio.socket.SocketType:
    """Have every fork of this process close `connection`.

    A fork that kept an owner's socket would make a dead owner look alive.
    """
    _not_for_forks.add(connection)
    return connection


def _close_in_fork() -> None:
    for connection in list(_not_for_forks):
        fd = connection.detach()
        if fd >= 0:
            os.close(fd)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_fork)


def _listener_is_gone(connection: socket.socket) -> bool:
    """Whether the listening process has died, although the connection was made.

    If an owner dies while it starts a process, that process holds the socket until its `exec`.
    """
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, _, _ = struct.unpack("3i", credentials)
        try:
            if pid:  # The pid is 0 for a watcher, and for an owner outside our pid namespace.
                os.getpgid(pid)
        except ProcessLookupError:
            return True
    return False


def _identity(pid: int) -> str | None:
    """Return a text that tells this process from a later process with the same pid."""
    with suppress(psutil.Error):
        # psutil hashes the pid and the start time, in a way that setting the clock does not change.
        birth = hash(psutil.Process(pid))
        return f"{pid}-{zlib.crc32(str(birth).encode()) >> 8:06x}"
    return None


def _process_lives(name: str) -> bool:
    match = _NAME.fullmatch(name)
    return match is not None and _identity(int(match["pid"])) == match["identity"]
