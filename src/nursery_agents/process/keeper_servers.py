"""A supervisor's warden: started on first use, and replaced when it is dead or out of date."""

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

from .._util.scopes import in_thread, threads_as_resource
from .inherited_state import current_heritage, ignored_signals
from .keepers import folders
from .python import interpreter
from .support import SHORT_TEMPORARY_FOLDER

# Seconds for the library's own processes to do what takes them milliseconds.
PATIENCE: Final = 30.0

# On macOS, programs fit their sockets' paths to a TMPDIR of 48 bytes, and a child's folder adds 30.
_LONGEST_ROOT: Final = 18
# `shutil` would load the compression libraries, and every fork would pay to map them.
_BOOTSTRAP: Final = (
    "import sys; sys.modules.update(bz2=None, lzma=None, compression=None); "
    "sys.path += sys.argv[2:]; from keepers.server import main; main()"
)


class KeeperServers(trio.abc.AsyncResource):
    def __init__(self) -> None:
        self.on_kill: set[Callable[[], None]] = set()
        self._current: _ServerProcess | None = None
        self._started: list[_ServerProcess] = []
        self._one_at_a_time = trio.StrictFIFOLock()
        self._roots: dict[str | None, str] = {}

    async def swept_root(self, folder: str | None) -> str:
        """The full path of the place for temporary folders, cleared of what dead runs left."""
        if folder not in self._roots:
            self._roots[folder] = await in_thread(lambda: _sweep(folder))
        return self._roots[folder]

    async def hire(self, order: bytes, fds: Sequence[int]) -> trio.socket.SocketType:
        """Ask for a keeper, and return its lifeline. If this is cancelled, there is none."""
        async with self._one_at_a_time:
            heritage = (ignored_signals(), current_heritage())
            if self._current is not None and self._current.heritage == heritage:
                with suppress(_WardenLostError):
                    return await self._current.hire(order, fds)
            if self._current is not None:
                self._current.retire()
                self._current = None
                self._started = [warden for warden in self._started if not warden.reap()]
            self._current = await _ServerProcess.start(heritage)
            self._started.append(self._current)
            return await self._current.hire(order, fds)

    def kill(self) -> None:
        for kill in self.on_kill:
            kill()

    async def aclose(self) -> None:
        with trio.move_on_after(PATIENCE, shield=True):
            for warden in self._started:
                warden.dismiss()
            for warden in self._started:
                await warden.process.wait()


class _WardenLostError(OSError):
    pass


class _ServerProcess:
    def __init__(
        self, process: trio.Process, requests: trio.socket.SocketType, heritage: object
    ) -> None:
        self.process = process
        self.heritage = heritage
        self._requests = requests
        assert isinstance(process.stderr, trio.lowlevel.FdStream)
        self._stderr = process.stderr

    @classmethod
    async def start(cls, heritage: object) -> Self:
        argv = await in_thread(_command)
        ours, theirs = socket.socketpair()
        with ours, theirs, threads_as_resource():
            # In a session of its own, which signals to the host's group or terminal do not reach.
            process = await trio.lowlevel.open_process(
                argv,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
            return cls(process, trio.socket.socket(fileno=ours.detach()), heritage)

    async def hire(self, order: bytes, fds: Sequence[int]) -> trio.socket.SocketType:
        ours, theirs = trio.socket.socketpair()
        with ExitStack() as unless_hired, theirs:
            unless_hired.enter_context(ours)
            await ours.send(order)
            rights = array("i", [theirs.fileno(), *fds])
            with trio.move_on_after(PATIENCE, shield=True), suppress(ConnectionError):
                await self._requests.sendmsg(
                    [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)]
                )
                if await self._requests.recv(1):
                    unless_hired.pop_all()
                    return ours
        self.heritage = None  # So that it is never asked again.
        raise _WardenLostError(
            f"the warden ({sys.executable}) did not answer: {self._last_words()}"
        )

    def retire(self) -> None:
        """Let it exit after the last of its keepers."""
        with suppress(OSError):
            self._requests.shutdown(socket.SHUT_WR)  # Closing is not enough if the host has forked.
        self._requests.close()
        self._stderr.close()

    def reap(self) -> bool:
        return self.process.poll() is not None

    def dismiss(self) -> None:
        """Call this when all lifelines have closed, so that it has nothing left to do.

        It would wait for a keeper that stayed with an unkillable process, and we must not.
        """
        self.retire()
        with suppress(PermissionError):  # The host has changed its user since.
            self.process.kill()

    def _last_words(self) -> str:
        with suppress(BlockingIOError):
            text = os.read(self._stderr.fileno(), 64 * 1024).decode(errors="replace")
            return text.strip().rpartition("\n")[2] or "it has exited"
        return "it has stopped"


def _command() -> list[str]:
    psutil = find_spec("psutil")
    assert psutil is not None
    assert psutil.origin is not None
    paths = [str(Path(__file__).parent), str(Path(psutil.origin).parent.parent)]
    return [interpreter(), "-I", "-S", "-c", _BOOTSTRAP, str(os.getpid()), *paths]


def _sweep(folder: str | None) -> str:
    os.close(os.open(os.devnull, os.O_RDONLY))  # With none to spare, tempfile blames the folders.
    root = os.path.abspath(folder or tempfile.gettempdir())
    is_long = len(os.fsencode(root)) > _LONGEST_ROOT
    if sys.platform != "linux" and is_long and os.access(SHORT_TEMPORARY_FOLDER, os.W_OK):
        root = SHORT_TEMPORARY_FOLDER
    folders.sweep(root)
    return root
