"""A keeper's end of a sandbox, in which the keeper then starts all of its processes.

    keeper ── sandbox_init.py ── Pi ── ...

bubblewrap makes the sandbox and starts `sandbox_init.py` in it. The keeper then ends bubblewrap's
own process, and so adopts that first process. The keeper sees and signals the sandbox's processes
as it does any others. All that it reads from the sandbox are numbers and error texts.
"""

import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

from . import messages, sandbox_init, system
from .sandbox_init import NUMBER_BYTES
from .spawn import LONGEST_ERROR_BYTES, Spawner
from .tree import ABANDONED_GRACE

_PATIENCE: Final = 30.0  # The first process needs milliseconds, unless somebody has stopped it.
_REPORT_BYTES: Final = 2 * NUMBER_BYTES
_CREDENTIALS_BYTES: Final = 3 * NUMBER_BYTES


class Sandbox:
    """A running sandbox. The constructor raises `OSError`.

    Args:
        argv: The command for bubblewrap, up to and with the command for `sandbox_init.py`.
        files: The files that the first process writes, by their paths in the sandbox.
        is_whole: The sandbox has its own pids, and all its processes die with the first one.
    """

    def __init__(
        self, spawner: Spawner, argv: list[bytes], files: dict[str, bytes], *, is_whole: bool
    ) -> None:
        self._is_whole = is_whole
        self._pids: dict[int, int] = {}  # The pid of each spawned process, by its pid inside.
        self._reports = bytearray()
        self._is_open = True
        if is_whole:
            system.shut_out_abstract_sockets()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE)
        errors, errors_writer = os.pipe()
        try:
            try:
                # A task's variables, such as LD_PRELOAD, must not act on bubblewrap.
                env = {
                    name: os.environb[name] for name in os.environb.keys() & {b"LD_LIBRARY_PATH"}
                }
                bubblewrap = spawner.spawn(argv, b"/", env, (theirs.fileno(), 1, errors_writer))
            finally:
                theirs.close()
                os.close(errors_writer)
            self._wait_for_start(bubblewrap, files, errors)
        except OSError:
            self._socket.close()
            raise
        finally:
            os.close(errors)

    def spawn(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: Sequence[int]
    ) -> int:
        """Start a process in a session of its own, and return its pid. Raises `OSError`."""
        outcome, theirs = _socket_pair()
        with outcome:
            with theirs:
                self._send((sandbox_init.SPAWN, argv, cwd, env), [*stdio, theirs.fileno()])
            number, pid = _receive_with_pid(outcome, NUMBER_BYTES)
            if not number:
                raise OSError("its sandbox has ended")
            # An exec that succeeds closes the socket, so this then reads nothing.
            reason = outcome.recv(LONGEST_ERROR_BYTES)
        if reason:
            raise OSError(reason.decode(errors="replace"))
        self._pids[int.from_bytes(number)] = pid
        return pid

    def kill_group(self, pid: int) -> None:
        """Have SIGKILL sent to the group of a process from `spawn`, unless that has been reaped."""
        for inside in (inside for inside, outside in self._pids.items() if outside == pid):
            self._send((sandbox_init.KILL_GROUP, inside))

    def end(self) -> None:
        """Have the first process exit as soon as it has no child left."""
        self._send((sandbox_init.END,))

    def watches(self) -> list[int]:
        """Return the descriptors that are readable when `take_exits` has news."""
        return [self._socket.fileno()] if self._is_open else []

    def take_exits(self) -> Iterator[tuple[int, int]]:
        """Yield the pid and the exit code of each process from `spawn` that has exited."""
        while self._is_open:
            try:
                data = os.read(self._socket.fileno(), 4096)
            except BlockingIOError:
                break
            except ConnectionError:
                data = b""
            self._is_open = bool(data)
            self._reports += data
            while len(self._reports) >= _REPORT_BYTES:
                inside = int.from_bytes(self._reports[:NUMBER_BYTES])
                code = int.from_bytes(self._reports[NUMBER_BYTES:_REPORT_BYTES], signed=True)
                del self._reports[:_REPORT_BYTES]
                if inside in self._pids:
                    yield self._pids.pop(inside), code
        if not self._is_open and self._is_whole:  # The kernel kills the rest, with no report.
            while self._pids:
                yield self._pids.popitem()[1], -signal.SIGKILL

    def _wait_for_start(self, bubblewrap: int, files: dict[str, bytes], errors: int) -> None:
        """Wait until the first process is ready, and then end bubblewrap's own process."""
        try:
            self._send((sandbox_init.SET_UP, ABANDONED_GRACE, files))
            with suppress(ConnectionError):
                if self._socket.recv(1):
                    return
            os.set_blocking(errors, False)
            text = b""
            with suppress(BlockingIOError):
                text = os.read(errors, LONGEST_ERROR_BYTES)
            last_line = text.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(last_line or "bubblewrap has exited")
        finally:
            os.kill(bubblewrap, signal.SIGKILL)  # This is our own child, which is not reaped yet.
            os.waitpid(bubblewrap, 0)

    def _send(self, order: messages.Message, fds: Sequence[int] = ()) -> None:
        """Send an order. If the first process has died, the next read tells that."""
        data = messages.encode(*order)
        with suppress(OSError):
            sent = socket.send_fds(self._socket, [data], fds) if fds else 0
            self._socket.sendall(data[sent:])


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return our end and theirs. The kernel tells our end the pid of each sender."""
    assert sys.platform == "linux"
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    ours.settimeout(_PATIENCE)
    return ours, theirs


def _receive_with_pid(connection: socket.socket, count: int) -> tuple[bytes, int]:
    """Return the next bytes, and the pid that their sender has outside the sandbox."""
    data, extras, _, _ = connection.recvmsg(count, socket.CMSG_SPACE(_CREDENTIALS_BYTES))
    credentials = extras[0][2] if data else b""
    return data, int.from_bytes(credentials[:NUMBER_BYTES], sys.byteorder)
