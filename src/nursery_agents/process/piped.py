"""A process whose three pipes are always served."""

import os
import secrets
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Final, Self, cast

import trio
from trio.lowlevel import FdStream, enable_ki_protection

from .table import MARK_VARIABLE
from .tree import ProcessTree

STDERR_TAIL_BYTES: Final = 64 * 1024
_MAX_UNWRITTEN_LINES: Final = 4096
_LARGEST_PIPE_BYTES: Final = 1024 * 1024


class PipedProcess:
    def __init__(self, process: trio.Process, mark: str) -> None:
        self.pid = process.pid
        self.tree = ProcessTree(process, mark)
        self.exited = trio.Event()
        self._process = process
        self._stdin, self._stdout, self._stderr = cast(
            "tuple[FdStream, FdStream, FdStream]", (process.stdin, process.stdout, process.stderr)
        )
        self._stderr_tail = b""
        self._outbox, self._unwritten = trio.open_memory_channel[bytes](_MAX_UNWRITTEN_LINES)
        # An outer cancellation must not stop the readers: the process would block on a full
        # pipe, and neither take a command nor exit.
        self._serving = trio.CancelScope(shield=True)

    @classmethod
    async def spawn(cls, argv: Sequence[str], *, cwd: str, env: Mapping[str, str]) -> Self:
        """If this is cancelled, nothing was started. Otherwise, call `serve` and then `close`."""
        pipe, mark = subprocess.PIPE, secrets.token_hex(16)
        env = {**env, MARK_VARIABLE: mark}
        # A new session is a new process group that the terminal's Ctrl-C does not reach.
        process = await trio.lowlevel.open_process(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
        )
        return cls(process, mark)

    @property
    def stderr(self) -> str:
        return self._stderr_tail.decode(errors="replace")

    def send(self, line: bytes) -> None:
        """Queue a whole line for stdin. Raises `trio.WouldBlock` if too many are unwritten."""
        with suppress(trio.BrokenResourceError):  # Stdin is closed, and the exit will tell why.
            self._outbox.send_nowait(line)

    async def close_stdin(self) -> None:
        await self._stdin.aclose()

    async def serve(self, on_stdout: Callable[[bytes], None]) -> int | None:
        """Move data until the process is reaped or `close` is called. Return the exit code."""
        readers = ((self._stdout, on_stdout), (self._stderr, self._keep_stderr))
        try:
            with self._serving:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    for stream, consume in readers:
                        nursery.start_soon(_read, stream, consume)
                    await self._process.wait()
                    nursery.cancel_scope.cancel()
            # All that it wrote is in the pipes by now. EOF may never come: a descendant can
            # hold them open.
            for stream, consume in readers:
                with suppress(BlockingIOError):
                    consume(os.read(stream.fileno(), _LARGEST_PIPE_BYTES))
        finally:
            for stream in (self._stdin, self._stdout, self._stderr):
                stream.close()
            self.exited.set()
        return self._process.returncode

    async def close(self) -> None:
        """Stop serving, even a process that would not die."""
        self._serving.cancel()
        await self.exited.wait()

    @enable_ki_protection
    async def _write(self) -> None:
        # The only writer: a caller cancelled in mid-write would leave half a line.
        with self._unwritten, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for line in self._unwritten:
                await self._stdin.send_all(line)

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL_BYTES:]


@enable_ki_protection
async def _read(stream: FdStream, consume: Callable[[bytes], None]) -> None:
    async for data in stream:
        consume(bytes(data))
