"""A two-way socket as a process's stdin, so that nothing that it prints can pass for a message."""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from .pipes import STDERR_TAIL_BYTES

_READ_BYTES: Final = 64 * 1024
_FULL_BYTES: Final = 256 * 1024


class Outbox:
    """A buffer of bytes that wait to be written.

    `send` never blocks, so a sender that could go on for ever must call `wait_for_room` first.
    """

    def __init__(self) -> None:
        self._unsent = bytearray()
        self._writer = trio.lowlevel.ParkingLot()
        self._waiting_for_room = trio.lowlevel.ParkingLot()
        self._open = True

    @property
    def backlog(self) -> int:
        """The number of bytes that are not written yet."""
        return len(self._unsent)

    def send(self, message: bytes) -> None:
        if self._open:
            self._unsent += message
            self._writer.unpark_all()

    async def wait_for_room(self) -> None:
        while len(self._unsent) > _FULL_BYTES:
            await self._waiting_for_room.park()

    @enable_ki_protection
    async def empty_into(self, write: Callable[[bytearray], Awaitable[int]]) -> None:
        """Pass the bytes to `write`, which returns how many it took, until this is cancelled."""
        while True:
            while not self._unsent:
                await self._writer.park()
            written = await write(self._unsent[:_FULL_BYTES])
            del self._unsent[:written]
            if len(self._unsent) <= _FULL_BYTES:
                self._waiting_for_room.unpark_all()

    def discard(self) -> None:
        """Drop the unwritten bytes, and all bytes that are sent later."""
        self._open = False
        self._unsent.clear()
        self._waiting_for_room.unpark_all()


class SocketEnd(Outbox):
    """One end of the socket, which writes what is sent to it and passes on what it reads."""

    def __init__(self, fd: int) -> None:
        super().__init__()
        self._socket = trio.socket.socket(fileno=fd)

    @enable_ki_protection
    async def exchange(self, on_data: Callable[[bytes], None]) -> None:
        """Write the outbox, and pass what arrives to `on_data`, until the other end hangs up."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            with suppress(ConnectionError):
                while data := await self._socket.recv(_READ_BYTES):
                    on_data(data)
            nursery.cancel_scope.cancel()
        self.discard()

    @enable_ki_protection
    async def _write(self) -> None:
        with suppress(ConnectionError):  # `exchange` will see the hang-up too.
            await self.empty_into(self._socket.send)
        self.discard()


def take_stdin() -> int:
    """In the started process, move the socket from stdin to a new descriptor, and return that.

    Stdin becomes /dev/null, so that the process's own children do not inherit the socket.
    """
    fd = os.dup(0)
    with open(os.devnull, "rb") as devnull:
        os.dup2(devnull.fileno(), 0)
    return fd


class Duplex(SocketEnd):
    """The parent's end of the socket, with a pipe for what the process prints.

    Whoever makes a duplex must `close` it.

    Attributes:
        far_ends: The descriptors to give the process as its stdin, stdout and stderr. The last
            two are the same pipe.
    """

    def __init__(self) -> None:
        with ExitStack() as on_failure:
            ours, theirs = map(on_failure.enter_context, socket.socketpair())
            read_end, write_end = os.pipe()
            on_failure.pop_all()
        super().__init__(ours.detach())
        self.far_ends = [theirs.detach(), write_end, write_end]
        self._printed = trio.lowlevel.FdStream(read_end)
        self._tail = b""

    @property
    def printed(self) -> str:
        """The end of what the process has written to stdout and stderr."""
        return self._tail.decode(errors="replace")

    async def serve(
        self, on_data: Callable[[bytes], None], wait_for_exit: Callable[[], Awaitable[None]]
    ) -> None:
        """Write and read until the process has exited.

        Shield this call from cancellation, or the process may block on a full pipe.
        """
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.exchange, on_data)
            nursery.start_soon(self._read_printed)
            await wait_for_exit()
            nursery.cancel_scope.cancel()
        self.discard()
        for source, consume in ((self._socket, on_data), (self._printed, self._keep_printed)):
            with suppress(BlockingIOError, ConnectionError):
                consume(os.read(source.fileno(), 16 * _READ_BYTES))

    def hang_up(self) -> None:
        """Send no more, so that the process reads the end of its stdin."""
        self.discard()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close_far_ends(self) -> None:
        """Close our copies of the process's descriptors, once a keeper has its own."""
        for fd in set(self.far_ends):
            os.close(fd)
        self.far_ends = []

    def close(self) -> None:
        self.discard()
        self.close_far_ends()
        self._socket.close()
        self._printed.close()

    @enable_ki_protection
    async def _read_printed(self) -> None:
        async for data in self._printed:
            self._keep_printed(bytes(data))

    def _keep_printed(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]
