"""Making a notebook's interrupt arrive at once.

ipykernel's handler for SIGINT queues the cell's cancellation, and does not wake the loop. Nothing
else need wake the loop while a child works, so the child would go on until its next event.
"""

import asyncio
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Final


class _Waker:
    """Has each signal wake the main thread's loop, for as long as a block is open in a kernel."""

    def __init__(self) -> None:
        self._blocks: set[object] = set()
        self._in_use: tuple[asyncio.AbstractEventLoop, socket.socket, socket.socket] | None = None

    def note_entry(self, block: object, loop: asyncio.AbstractEventLoop) -> None:
        if "ipykernel.ipkernel" not in sys.modules or not _is_main_thread():
            return
        self._blocks.add(block)
        if self._in_use is not None:
            return
        receiver, sender = socket.socketpair()
        receiver.setblocking(False)
        sender.setblocking(False)
        self._in_use = (loop, receiver, sender)
        loop.add_reader(receiver, _empty, receiver)
        previous = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
        if previous != -1:  # The loop has asked for the signals itself.
            signal.set_wakeup_fd(previous)

    def note_exit(self, block: object) -> None:
        self._blocks.discard(block)
        if self._blocks or self._in_use is None or not _is_main_thread():
            return
        loop, receiver, sender = self._in_use
        self._in_use = None
        latest = signal.set_wakeup_fd(-1)
        if latest != sender.fileno():
            signal.set_wakeup_fd(latest)
        if not loop.is_closed():
            loop.remove_reader(receiver)
        receiver.close()
        sender.close()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _empty(receiver: socket.socket) -> None:
    with suppress(BlockingIOError):
        receiver.recv(4096)


WAKER: Final = _Waker()
