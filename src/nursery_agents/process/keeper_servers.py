"""Starts a supervisor's keeper server on first use, and replaces one that is dead or outdated."""

import os
import socket
import subprocess
import sys
import tempfile
from array import array
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Final, Self

import trio

from .._util.threads import in_thread, threads_as_resource
from .inherited_state import current_inherited_state, ignored_signals
from .keepers import folders
from .python import interpreter
from .support import SHORT_TEMPORARY_FOLDER

# The library's own processes get this many seconds for work that normally takes milliseconds.
PATIENCE: Final = 30.0

# On macOS, programs fit their sockets' paths to a TMPDIR of 48 bytes, and a child's folder adds 30.
_LONGEST_ROOT: Final = 18
# This is the server's program. It keeps `shutil` from loading the compression libraries, because
# every fork would pay to map them.
_BOOTSTRAP: Final = (
    "import sys; sys.modules.update(bz2=None, lzma=None, compression=None); "
    "sys.path += sys.argv[2:]; from keepers.server import main; main()"
)


class KeeperServers(trio.abc.AsyncResource):
    """The source of one supervisor's keepers.

    One keeper server is current, and forks all new keepers. A server that has been replaced runs
    on until the last of its keepers has exited.
    """

    def __init__(self) -> None:
        self._kill_callbacks: set[Callable[[], None]] = set()
        self._current: _ServerProcess | None = None
        self._started: list[_ServerProcess] = []
        self._one_at_a_time = trio.StrictFIFOLock()
        self._roots: dict[str | None, str] = {}

    async def swept_root(self, folder: str | None) -> str:
        """Return the full path of the folder in which to make temporary folders.

        That is mostly `folder`, or the system's temporary directory for None. The first call for
        each `folder` removes the temporary folders that dead runs left there.
        """
        if folder not in self._roots:
            self._roots[folder] = await in_thread(lambda: _choose_and_sweep_root(folder))
        return self._roots[folder]

    async def start_keeper(self, order: bytes, fds: Sequence[int]) -> trio.socket.SocketType:
        """Have a keeper forked, and return the socket to that keeper. Raises `OSError`.

        If this call is cancelled, no keeper has been forked.
        """
        async with self._one_at_a_time:
            state = (ignored_signals(), current_inherited_state())
            if self._current is not None and self._current.can_serve(state):
                with suppress(_ServerLostError):
                    return await self._current.start_keeper(order, fds)
            if self._current is not None:
                self._current.stop_requests()
                self._current = None
                self._started = [server for server in self._started if not server.reap()]
            self._current = await _ServerProcess.start(state)
            self._started.append(self._current)
            return await self._current.start_keeper(order, fds)

    def add_kill_callback(self, callback: Callable[[], None]) -> None:
        """Have `kill` call `callback`, which must order one keeper to send SIGKILL."""
        self._kill_callbacks.add(callback)

    def remove_kill_callback(self, callback: Callable[[], None]) -> None:
        self._kill_callbacks.discard(callback)

    def kill(self) -> None:
        """Have every keeper that is not spared send SIGKILL to its tree now."""
        for callback in self._kill_callbacks:
            callback()

    async def aclose(self) -> None:
        """End the servers. Call this once the sockets of all keepers have closed."""
        with trio.move_on_after(PATIENCE, shield=True):
            for server in self._started:
                server.kill()
            for server in self._started:
                await server.wait()


class _ServerLostError(OSError):
    """A keeper server did not answer a request, because it is dead or stopped."""


class _ServerProcess:
    """One keeper server's process, and the socket on which the server takes requests."""

    def __init__(
        self, process: trio.Process, requests: trio.socket.SocketType, inherited_state: object
    ) -> None:
        self._process = process
        self._inherited_state = inherited_state
        self._requests = requests
        self._is_lost = False
        assert isinstance(process.stderr, trio.lowlevel.FdStream)
        self._stderr = process.stderr

    @classmethod
    async def start(cls, inherited_state: object) -> Self:
        argv = await in_thread(_server_command)
        ours, theirs = socket.socketpair()
        with ours, theirs, threads_as_resource():
            # In a session of its own, the server gets no signal for our process group or terminal.
            process = await trio.lowlevel.open_process(
                argv,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
            return cls(process, trio.socket.socket(fileno=ours.detach()), inherited_state)

    def can_serve(self, inherited_state: object) -> bool:
        """Return whether the server has always answered, and began with this inherited state."""
        return not self._is_lost and self._inherited_state == inherited_state

    async def start_keeper(self, order: bytes, fds: Sequence[int]) -> trio.socket.SocketType:
        ours, theirs = trio.socket.socketpair()
        with ExitStack() as on_failure, theirs:
            on_failure.enter_context(ours)
            await ours.send(order)
            rights = array("i", [theirs.fileno(), *fds])
            with trio.move_on_after(PATIENCE, shield=True), suppress(ConnectionError):
                await self._requests.sendmsg(
                    [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)]
                )
                if await self._requests.recv(1):
                    on_failure.pop_all()
                    return ours
        self._is_lost = True
        raise _ServerLostError(
            f"the keeper server ({sys.executable}) did not answer: {self._explain_silence()}"
        )

    def stop_requests(self) -> None:
        """Close the socket for requests, so that the server exits after its last keeper."""
        with suppress(OSError):
            # Closing would not be enough, because a fork of this process may have a copy.
            self._requests.shutdown(socket.SHUT_WR)
        self._requests.close()
        self._stderr.close()

    def reap(self) -> bool:
        """Reap the server if it has exited, and return whether it has."""
        return self._process.poll() is not None

    def kill(self) -> None:
        """Kill the server, which has nothing left to do once all keepers' sockets have closed.

        Left alone, the server would wait for a keeper that stays with an unkillable process, and
        the supervisor must not wait for that.
        """
        self.stop_requests()
        with suppress(PermissionError):  # This process has changed its user since the start.
            self._process.kill()

    async def wait(self) -> None:
        await self._process.wait()

    def _explain_silence(self) -> str:
        """Return the last line of the server's stderr, or else what seems to have become of it."""
        with suppress(BlockingIOError):
            text = os.read(self._stderr.fileno(), 64 * 1024).decode(errors="replace")
            return text.strip().rpartition("\n")[2] or "it has exited"
        return "it has stopped"


def _server_command() -> list[str]:
    """Return the command for a bare interpreter that can import `keepers` and psutil."""
    psutil = find_spec("psutil")
    assert psutil is not None
    assert psutil.origin is not None
    paths = [str(Path(__file__).parent), str(Path(psutil.origin).parent.parent)]
    return [interpreter(), "-I", "-S", "-c", _BOOTSTRAP, str(os.getpid()), *paths]


def _choose_and_sweep_root(folder: str | None) -> str:
    # Raise the true error if no descriptor is free. `tempfile` would say that no folder is usable.
    os.close(os.open(os.devnull, os.O_RDONLY))
    root = os.path.abspath(folder or tempfile.gettempdir())
    is_long = len(os.fsencode(root)) > _LONGEST_ROOT
    if sys.platform != "linux" and is_long and os.access(SHORT_TEMPORARY_FOLDER, os.W_OK):
        root = SHORT_TEMPORARY_FOLDER
    folders.sweep(root)
    return root
