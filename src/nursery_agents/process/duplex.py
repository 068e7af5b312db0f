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


class Duplex:
    """Whoever makes one must `close` it.

    Attributes:
        far_ends: The process's stdin, stdout and stderr. The last two are one pipe.
    """

    def __init__(self) -> None:
        with ExitStack() as unless_whole:
            ours, theirs = map(unless_whole.enter_context, socket.socketpair())
            printed, printer = os.pipe()
            unless_whole.pop_all()
        self.far_ends = [theirs.detach(), printer, printer]
        self._socket = trio.socket.socket(fileno=ours.detach())
        self._printed = trio.lowlevel.FdStream(printed)
        self._tail = b""
        self._outbox = bytearray()
        self._writer = trio.lowlevel.ParkingLot()
        self._waiting_for_room = trio.lowlevel.ParkingLot()
        self._open = True

    @property
    def printed(self) -> str:
        return self._tail.decode(errors="replace")

    def send(self, message: bytes) -> None:
        """Queue a whole message. A sender that could go on for ever must `wait_for_room` first."""
        if self._open:
            self._outbox += message
            self._writer.unpark_all()

    async def wait_for_room(self) -> None:
        while len(self._outbox) > _FULL_BYTES:
            await self._waiting_for_room.park()

    async def serve(
        self, on_data: Callable[[bytes], None], wait_for_exit: Callable[[], Awaitable[None]]
    ) -> None:
        """Move data until the process has exited. Shield this, as `Pipes.serve` does itself."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            nursery.start_soon(self._read, on_data)
            nursery.start_soon(self._read_printed)
            await wait_for_exit()
            nursery.cancel_scope.cancel()
        self._stop_writing()
        for source, consume in ((self._socket, on_data), (self._printed, self._keep)):
            with suppress(BlockingIOError, ConnectionError):
                consume(os.read(source.fileno(), 16 * _READ_BYTES))

    def hang_up(self) -> None:
        self._stop_writing()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close_far_ends(self) -> None:
        for fd in set(self.far_ends):
            os.close(fd)
        self.far_ends = []

    def close(self) -> None:
        self._stop_writing()
        self.close_far_ends()
        self._socket.close()
        self._printed.close()

    def _stop_writing(self) -> None:
        self._open = False
        self._outbox.clear()
        self._waiting_for_room.unpark_all()

    @enable_ki_protection
    async def _write(self) -> None:
        with suppress(ConnectionError):  # The exit will tell why.
            while True:
                while not self._outbox:
                    await self._writer.park()
                sent = await self._socket.send(self._outbox[:_FULL_BYTES])
                del self._outbox[:sent]
                if len(self._outbox) <= _FULL_BYTES:
                    self._waiting_for_room.unpark_all()
        self._stop_writing()

    @enable_ki_protection
    async def _read(self, on_data: Callable[[bytes], None]) -> None:
        with suppress(ConnectionError):
            while data := await self._socket.recv(_READ_BYTES):
                on_data(data)

    @enable_ki_protection
    async def _read_printed(self) -> None:
        async for data in self._printed:
            self._keep(bytes(data))

    def _keep(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]
