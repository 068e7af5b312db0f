"""A keeper's end of a sandbox, in which the keeper then starts all of its processes.

    keeper ── first process ── Pi ── ...

bubblewrap makes the sandbox and starts the first process in it. The keeper then ends bubblewrap's
own process, and so adopts the first process. The keeper sees and signals the sandbox's processes
as it does any others. It never waits for the sandbox, so a sandbox that hangs delays no ending.
"""

import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Final, NamedTuple, TypeAlias

from . import first_process, messages
from .folders import Folder
from .spawn import LONGEST_ERROR_BYTES, Spawner
from .tree import ABANDONED_GRACE, Process

_PID_BYTES: Final = 4
_CREDENTIALS_BYTES: Final = 12
_NOTE: Final = "first-process"


class Made(NamedTuple):
    """The sandbox is ready, and its first process, which has this pid, is the keeper's child."""

    pid: int


class NotMade(NamedTuple):
    """bubblewrap or the first process has exited before the sandbox was ready."""

    reason: str


class Started(NamedTuple):
    """The process with this number runs, and has this pid outside the sandbox."""

    number: int
    pid: int


class NotStarted(NamedTuple):
    """The process with this number could not start."""

    number: int
    reason: str


class Exited(NamedTuple):
    """A process that had started has exited."""

    pid: int
    code: int


class Lost:
    """The first process has died, although the sandbox was not to end."""


News: TypeAlias = Made | NotMade | Started | NotStarted | Exited | Lost


class Sandbox:
    """A sandbox, which takes orders at once and gives their outcomes in `take_news`.

    The constructor starts bubblewrap, and raises `OSError`.

    Args:
        argv: The command for bubblewrap, up to and with the command for `sandbox_init.py`.
        files: The files that the first process writes, by their paths in the sandbox.
        locks: The descriptors that must stay open for as long as a process lives in the sandbox.
        is_whole: The sandbox has its own pids, and all its processes die with the first one.

    Attributes:
        is_made: `take_news` has given `Made`.
    """

    def __init__(
        self,
        spawner: Spawner,
        argv: list[bytes],
        files: dict[str, bytes],
        locks: Sequence[int],
        *,
        is_whole: bool,
    ) -> None:
        assert sys.platform == "linux"
        self.is_made = False
        self._is_whole = is_whole
        self._is_open = True
        self._is_ending = False
        self._starting: dict[int, int] = {}  # The pid of each process, by its number. 0 is unknown.
        self._running: dict[int, int] = {}
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        with ExitStack() as far_ends:
            self._orders, stdin = _socket_pair(socket.SOCK_STREAM, far_ends)
            self._reports, stdout = _socket_pair(socket.SOCK_SEQPACKET, far_ends)
            self._errors, stderr = _socket_pair(socket.SOCK_STREAM, far_ends)
            self._reports.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            # Without a pid namespace, the first process's exit would end nothing.
            grace = ABANDONED_GRACE if is_whole else 0
            self._send((first_process.SET_UP, grace, spawner.sigchld, files), locks)
            # A task's variables, such as LD_PRELOAD, must not act on bubblewrap.
            env = {name: os.environb[name] for name in os.environb.keys() & {b"LD_LIBRARY_PATH"}}
            # With SIGCHLD ignored, an older bubblewrap would wait for ever for a child that failed.
            self._bubblewrap = Spawner((False, False)).spawn(
                argv, b"/", env, (stdin, stdout, stderr)
            )

    @property
    def is_starting_a_process(self) -> bool:
        return bool(self._starting)

    def spawn(
        self,
        number: int,
        argv: list[bytes],
        cwd: bytes,
        env: dict[bytes, bytes],
        stdio: Sequence[int],
    ) -> None:
        """Have a process started in a session of its own. Raises `OSError`."""
        if not self._is_open:
            raise OSError("its sandbox has ended")
        self._send((first_process.SPAWN, number, argv, cwd, env), stdio)
        self._starting[number] = 0

    def kill_group(self, number: int) -> None:
        """Have SIGKILL sent to the group of a process from `spawn`, unless that has been reaped."""
        self._send((first_process.KILL_GROUP, number))

    def end(self) -> None:
        """Have the first process exit as soon as it has no child left."""
        self._is_ending = True
        self._send((first_process.END,))

    def watches(self) -> tuple[list[int], list[int]]:
        """Return the descriptors to wait on, for reading and for writing, before `take_news`."""
        return (
            [self._reports.fileno()] if self._is_open else [],
            [self._orders.fileno()] if self._unsent else [],
        )

    def take_news(self) -> Iterator[News]:
        """Go on sending the orders, and yield what has happened since the last call."""
        self._flush()
        room = socket.CMSG_SPACE(_CREDENTIALS_BYTES)
        while self._is_open:
            try:
                report, extras, _, _ = self._reports.recvmsg(LONGEST_ERROR_BYTES, room)
            except BlockingIOError:
                return
            if report:
                sender = int.from_bytes(extras[0][2][:_PID_BYTES], sys.byteorder)
                yield from self._handle_report(report, sender)
            else:
                self._is_open = False
                yield from self._handle_close()

    def _handle_report(self, report: bytes, sender: int) -> Iterator[News]:
        word, digits, text = report.split(b" ", 2)
        number = int(digits)
        match word:
            case first_process.READY:
                self._end_bubblewrap()
                self.is_made = True
                yield Made(sender)
            case first_process.FORKED:
                self._starting[number] = sender
            case first_process.STARTED:
                self._running[number] = self._starting.pop(number)
                yield Started(number, self._running[number])
            case first_process.FAILED:
                del self._starting[number]
                yield NotStarted(number, text.decode(errors="replace"))
            case first_process.EXITED:
                yield Exited(self._running.pop(number), int(text))

    def _handle_close(self) -> Iterator[News]:
        """Yield what follows from the first process's exit."""
        self._starting.clear()
        if not self.is_made:
            text = b""
            with suppress(BlockingIOError):
                text = self._errors.recv(LONGEST_ERROR_BYTES)
            last_line = text.decode(errors="replace").strip().rpartition("\n")[2]
            yield NotMade(last_line or "bubblewrap has exited")
        elif not self._is_ending:
            yield Lost()
        elif self._is_whole:  # The kernel kills the rest, with no report.
            yield from (Exited(pid, -signal.SIGKILL) for pid in self._running.values())

    def _end_bubblewrap(self) -> None:
        with suppress(ChildProcessError):
            if os.waitpid(self._bubblewrap, os.WNOHANG) == (0, 0):  # It is still our own child.
                os.kill(self._bubblewrap, signal.SIGKILL)
                os.waitpid(self._bubblewrap, 0)

    def _send(self, order: messages.Message, fds: Sequence[int] = ()) -> None:
        self._unsent.append((memoryview(messages.encode(*order)), list(map(os.dup, fds))))
        self._flush()

    def _flush(self) -> None:
        """Send as much of the orders as the socket takes."""
        while self._unsent:
            data, fds = self._unsent[0]
            try:
                sent = (
                    socket.send_fds(self._orders, [data], fds) if fds else self._orders.send(data)
                )
            except BlockingIOError:
                return
            except OSError:  # The first process is dead, or exits now that its orders have ended.
                self._orders.shutdown(socket.SHUT_WR)
                sent = len(data)
            for fd in fds:
                os.close(fd)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], []))


def note_first_process(folder: Folder, process: Process) -> None:
    """Name the sandbox's first process for whoever takes over if the keeper is killed."""
    with suppress(OSError):  # A link is made in one step, and reading a link never blocks.
        os.symlink(f"{process.pid} {process.birth}", os.path.join(folder.path, _NOTE))


def noted_first_processes(folder: Folder) -> list[Process]:
    """Return the process that a killed keeper gave to `note_first_process`, if there is one."""
    with suppress(OSError, ValueError, TypeError):
        return [Process(*map(int, os.readlink(os.path.join(folder.path, _NOTE)).split()))]
    return []


def _socket_pair(kind: int, far_ends: ExitStack) -> tuple[socket.socket, int]:
    """Return our end, which never blocks, and the other end, which closes with `far_ends`."""
    ours, theirs = socket.socketpair(type=kind)
    ours.setblocking(False)
    return ours, far_ends.enter_context(theirs).fileno()
