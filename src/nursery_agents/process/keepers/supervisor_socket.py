"""A keeper's end of the socket that connects the keeper to its supervisor."""

import errno
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .messages import Decoder, Message, encode


class SupervisorSocket:
    """The socket on which one keeper receives orders and sends reports.

    The keeper server keeps a copy. So the supervisor sees the socket close only when both the
    keeper and the server are done with the child.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._orders = Decoder()
        self._descriptors: deque[int] = deque()

    def receive(self) -> bool:
        """Read once, blocking if nothing has come. Return False if the socket has closed."""
        wrapper = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, self.fd)
        try:
            data, fds, flags, _ = socket.recv_fds(wrapper, 16 * 1024, 1)
        except ConnectionError:
            return False
        finally:
            wrapper.detach()
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        for fd in fds:
            os.set_inheritable(fd, False)
            self._descriptors.append(fd)
        self._orders.feed(data)
        return bool(data)

    def take_orders(self) -> Iterator[Message]:
        """Take the whole orders that have been received, one at a time."""
        return iter(self._orders)

    def wait_for_order(self) -> Message:
        """Take the next order, blocking until it has come. Raises `ConnectionError`."""
        while True:
            order = next(self.take_orders(), None)
            if order is not None:
                return order
            if not self.receive():
                raise ConnectionError("the keeper's socket closed")

    def take_descriptor(self) -> int:
        """Take the oldest descriptor that has come with an order."""
        return self._descriptors.popleft()

    def send(self, *message: Any) -> None:
        """Send a report. This never blocks: all reports that can be unread fit in the buffer."""
        with suppress(OSError):  # The supervisor is dead, and the work goes on without it.
            os.write(self.fd, encode(*message))

    def move_to_lowest_fd(self) -> None:
        """Give the socket the lowest free descriptor, because `select` refuses high numbers."""
        old_fd = self.fd
        self.fd = os.dup(old_fd)
        os.close(old_fd)

    def hang_up(self) -> None:
        """Close the socket for every process that has a copy."""
        with socket.socket(fileno=os.dup(self.fd)) as copy, suppress(OSError):
            copy.shutdown(socket.SHUT_RDWR)
