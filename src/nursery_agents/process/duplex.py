"""A process's stdin as a two-way socket, so that nothing that it prints can pass for a message."""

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
    """Bytes on their way. A sender that could go on for ever must `wait_for_room` first."""

    def __init__(self) -> None:
        self._unsent = bytearray()
        self._writer = trio.lowlevel.ParkingLot()
        self._waiting_for_room = trio.lowlevel.ParkingLot()
        self._open = True

    @property
    def backlog(self) -> int:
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
        """Go on until cancelled. `write` returns how many of the bytes it took."""
        while True:
            while not self._unsent:
                await self._writer.park()
            del self._unsent[: await write(self._unsent[:_FULL_BYTES])]
            if len(self._unsent) <= _FULL_BYTES:
                self._waiting_for_room.unpark_all()

    def discard(self) -> None:
        """What it has, and all that comes later."""
        self._open = False
        self._unsent.clear()
        self._waiting_for_room.unpark_all()


class End(Outbox):
    """Either end of the socket."""

    def __init__(self, fd: int) -> None:
        super().__init__()
        self._socket = trio.socket.socket(fileno=fd)

    @enable_ki_protection
    async def exchange(self, on_data: Callable[[bytes], None]) -> None:
        """Move data until the other end hangs up."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            with suppress(ConnectionError):
                while data := await self._socket.recv(_READ_BYTES):
                    on_data(data)
            nursery.cancel_scope.cancel()
        self.discard()

    @enable_ki_protection
    async def _write(self) -> None:
        with suppress(ConnectionError):  # The reader will come to the end too.
            await self.empty_into(self._socket.send)
        self.discard()


def take_stdin() -> int:
    """The far end, in the process that got it, and out of the reach of what that starts."""
    fd = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return fd


class Duplex(End):
    """The parent's end. Whoever makes one must `close` it.

    Attributes:
        far_ends: The process's stdin, stdout and stderr. The last two are one pipe.
    """

    def __init__(self) -> None:
        with ExitStack() as unless_whole:
            ours, theirs = map(unless_whole.enter_context, socket.socketpair())
            printed, printer = os.pipe()
            unless_whole.pop_all()
        super().__init__(ours.detach())
        self.far_ends = [theirs.detach(), printer, printer]
        self._printed = trio.lowlevel.FdStream(printed)
        self._tail = b""

    @property
    def printed(self) -> str:
        return self._tail.decode(errors="replace")

    async def serve(
        self, on_data: Callable[[bytes], None], wait_for_exit: Callable[[], Awaitable[None]]
    ) -> None:
        """Move data until the process has exited. Shield this, as `Pipes.serve` does itself."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.exchange, on_data)
            nursery.start_soon(self._read_printed)
            await wait_for_exit()
            nursery.cancel_scope.cancel()
        self.discard()
        for source, consume in ((self._socket, on_data), (self._printed, self._keep)):
            with suppress(BlockingIOError, ConnectionError):
                consume(os.read(source.fileno(), 16 * _READ_BYTES))

    def hang_up(self) -> None:
        self.discard()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close_far_ends(self) -> None:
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
            self._keep(bytes(data))

    def _keep(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]
