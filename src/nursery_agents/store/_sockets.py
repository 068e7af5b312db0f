"""The private folder beside a store, in which its users listen. All of this may block.

    store.db-live/
        <name>                  an owner: a supervisor that takes commands
        <name>.<id's start>     a bell, which owners ring when they have written that child
        <name>.                 a bell for all children

The kernel closes a dead process's sockets, so a refused connection proves that an owner is gone,
also after a reboot or from another container.
"""

import os
import re
import socket
import stat
import struct
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final
from weakref import WeakSet

import psutil
import trio

from ..process.support import SHORT_TEMPORARY_FOLDER, SOCKET_PATH_BYTES
from ._database import StoreError, live_folder, make_live_folder

_NAME: Final = re.compile(r"((\d{1,9})-[0-9a-f]{6})[0-9a-f]{6}(?:\.(\w*))?")
_TOPIC_CHARS: Final = 4  # A socket's path is short, and a needless ring does no harm.

_not_for_forks: WeakSet[trio.socket.SocketType] = WeakSet()


class Sockets:
    def __init__(self, store: Path) -> None:
        self._store = store
        self.folder = live_folder(store)

    def listen(self) -> tuple[str, socket.socket]:
        """Become an owner."""
        name, listener = self._bind("", socket.SOCK_STREAM)
        listener.listen(socket.SOMAXCONN)
        return name, listener

    def hang_bell(self, child_id: str = "") -> tuple[str, socket.socket]:
        return self._bind(f".{child_id[:_TOPIC_CHARS]}", socket.SOCK_DGRAM)

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def ring(self, child_ids: Collection[str]) -> None:
        topics = {"", *(child_id[:_TOPIC_CHARS] for child_id in child_ids)}
        for match in self._names():
            if match[3] in topics:
                # A bell whose queue is full has been rung already.
                with suppress(OSError), self.connect(match[0]) as bell:
                    bell.send(b".")

    def connect(self, name: str) -> socket.socket:
        """Never waits for the other side. Raises `OSError`."""
        if (match := _NAME.fullmatch(name)) is None:
            raise ConnectionRefusedError(f"{name!r} is not an owner's name")
        self._require_private()
        kind = socket.SOCK_STREAM if match[3] is None else socket.SOCK_DGRAM
        with ExitStack() as unless_connected, self._address(name) as address:
            line = unless_connected.enter_context(socket.socket(socket.AF_UNIX, kind))
            line.setblocking(False)
            line.connect(address)
            unless_connected.pop_all()
        return line

    def is_alive(self, name: str) -> bool:
        try:
            with self.connect(name) as line:
                return not _listener_is_gone(line)
        except ConnectionRefusedError:
            return False
        except FileNotFoundError:  # Somebody may have deleted it, which proves nothing.
            return _process_lives(name)
        except BlockingIOError:  # Its queue is full.
            return True

    def live_pids(self) -> list[int]:
        """Those of the supervisors that have the store open."""
        return [int(m[2]) for m in self._names() if m[3] is None and self.is_alive(m[0])]

    def sweep(self) -> None:
        """Remove what the dead have left."""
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
        with ExitStack() as unless_bound, self._address(name) as address:
            bound = unless_bound.enter_context(socket.socket(socket.AF_UNIX, kind))
            bound.bind(address)
            os.chmod(address, 0o600)
            unless_bound.pop_all()
        return name, bound

    def _require_private(self) -> None:
        status = self.folder.lstat()
        mine = status.st_uid == os.geteuid() and stat.S_ISDIR(status.st_mode)
        if not mine or status.st_mode & 0o077:
            raise StoreError(f"{self.folder} must be a folder of your own, with mode 700")

    @contextmanager
    def _address(self, name: str) -> Iterator[str]:
        """An address has room for about 100 bytes, so a long path needs a short way there."""
        if sys.platform != "linux":
            with ExitStack() as links:
                folder = str(self.folder)
                if len(bytes(self.folder / name)) >= SOCKET_PATH_BYTES:
                    short = tempfile.TemporaryDirectory(dir=SHORT_TEMPORARY_FOLDER)
                    folder = os.path.join(links.enter_context(short), "live")
                    os.symlink(self.folder, folder)
                yield os.path.join(folder, name)
            return
        fd = os.open(self.folder, os.O_PATH)
        try:
            yield f"/proc/self/fd/{fd}/{name}"
        finally:
            os.close(fd)


def keep_from_forks(line: trio.socket.SocketType) -> trio.socket.SocketType:
    """A fork of the host that kept an owner's socket would make a dead owner look alive."""
    _not_for_forks.add(line)
    return line


def _close_in_fork() -> None:
    for line in list(_not_for_forks):
        if (fd := line.detach()) >= 0:
            os.close(fd)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_fork)


def _listener_is_gone(line: socket.socket) -> bool:
    """A process that the owner was starting as it died holds its socket until the `exec`."""
    if sys.platform == "linux":
        pid, _, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        try:
            if pid:  # It is 0 for a bell, and for an owner outside our pid namespace.
                os.getpgid(pid)
        except ProcessLookupError:
            return True
    return False


def _identity(pid: int) -> str | None:
    with suppress(psutil.Error):
        birth = hash(psutil.Process(pid))  # Of pid and start time. It holds when the clock is set.
        return f"{pid}-{zlib.crc32(str(birth).encode()) >> 8:06x}"
    return None


def _process_lives(name: str) -> bool:
    match = _NAME.fullmatch(name)
    return match is not None and _identity(int(match[2])) == match[1]
