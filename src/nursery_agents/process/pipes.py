"""A process's stdin, stdout and stderr, read without pause so that the process never blocks."""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

STDERR_TAIL_BYTES: Final = 64 * 1024
_MAX_UNWRITTEN_LINES: Final = 4096
_READ_BYTES: Final = 64 * 1024
_LARGEST_PIPE_BYTES: Final = 1024 * 1024


class Pipes:
    """The parent's ends of a process's three pipes. Whoever makes the pipes must `close` them.

    Args:
        are_private: Make stdin and stdout sockets, which no descendant can open through /proc.

    Attributes:
        far_ends: The descriptors to give the process as its stdin, stdout and stderr.
    """

    def __init__(self, *, are_private: bool = False) -> None:
        with ExitStack() as on_failure:
            far_stdin, stdin = _open_pipe(on_failure, as_socket=are_private)
            stdout, far_stdout = _open_pipe(on_failure, as_socket=are_private)
            stderr, far_stderr = _open_pipe(on_failure, as_socket=False)
            on_failure.pop_all()
        self.far_ends = [far_stdin, far_stdout, far_stderr]
        self._stdin = trio.lowlevel.FdStream(stdin)
        self._stdout = trio.lowlevel.FdStream(stdout)
        self._stderr = trio.lowlevel.FdStream(stderr)
        self._stderr_tail = b""
        self._outbox, self._unwritten = trio.open_memory_channel[bytes](_MAX_UNWRITTEN_LINES)

    @property
    def stderr(self) -> str:
        """The end of what has been read from stderr."""
        return self._stderr_tail.decode(errors="replace")

    def stderr_so_far(self) -> str:
        """Return the end of stderr, with all that the process wrote before its latest stdout."""
        with suppress(BlockingIOError):
            self._keep_stderr(os.read(self._stderr.fileno(), _LARGEST_PIPE_BYTES))
        return self.stderr

    def send(self, line: bytes) -> None:
        """Queue a whole line for stdin. Raises `trio.WouldBlock` if too many are unwritten."""
        with suppress(trio.BrokenResourceError):  # Stdin is closed, and the exit will tell why.
            self._outbox.send_nowait(line)

    async def serve(
        self, on_stdout: Callable[[bytes], None], wait_for_exit: Callable[[], Awaitable[None]]
    ) -> None:
        """Write stdin, and read stdout and stderr, until the process has exited."""
        readers = ((self._stdout, on_stdout), (self._stderr, self._keep_stderr))
        # An outer cancellation must not stop the readers: the process would block on a full
        # pipe, and neither take a command nor exit.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                for stream, consume in readers:
                    nursery.start_soon(_read, stream.fileno(), consume)
                await wait_for_exit()
                nursery.cancel_scope.cancel()
        # All that the process wrote is in the pipes by now. EOF may never come, because a
        # descendant can hold the pipes open.
        for stream, consume in readers:
            with suppress(BlockingIOError):
                consume(os.read(stream.fileno(), _LARGEST_PIPE_BYTES))

    def close_far_ends(self) -> None:
        """Close our copies of the process's descriptors, once a keeper has its own."""
        while self.far_ends:
            os.close(self.far_ends.pop())

    def close_stdin(self) -> None:
        self._stdin.close()

    def close(self) -> None:
        self.close_far_ends()
        for stream in (self._stdin, self._stdout, self._stderr):
            stream.close()

    @enable_ki_protection
    async def _write(self) -> None:
        # Only this task writes, because a caller cancelled in mid-write would leave half a line.
        with self._unwritten, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for line in self._unwritten:
                await self._stdin.send_all(line)

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL_BYTES:]


def _open_pipe(on_failure: ExitStack, *, as_socket: bool) -> tuple[int, int]:
    """Return the reading and the writing end of a new pipe, which `on_failure` will close."""
    if as_socket:
        read_end, write_end = (end.detach() for end in socket.socketpair())
    else:
        read_end, write_end = os.pipe()
    on_failure.callback(os.close, read_end)
    on_failure.callback(os.close, write_end)
    return read_end, write_end


@enable_ki_protection
async def _read(fd: int, consume: Callable[[bytes], None]) -> None:
    # A stream would try to read first, which mostly fails and takes a second turn of the loop.
    while True:
        await trio.lowlevel.wait_readable(fd)
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            continue
        if not data:
            return
        consume(data)
