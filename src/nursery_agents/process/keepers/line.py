"""The keeper's end of a lifeline."""

import errno
import os
import socket
from collections import deque
from contextlib import suppress
from typing import Any

from .messages import Decoder, encode


class Line:
    """The warden has a copy too, so the supervisor sees it close only when both are done."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.inbox = Decoder()
        self.descriptors: deque[int] = deque()  # In the order of the messages that they came with.

    def receive(self) -> bool:
        """Read into `inbox`, blocking if nothing has come. Return False if the line is closed."""
        line = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, self.fd)
        try:
            data, fds, flags, _ = socket.recv_fds(line, 16 * 1024, 1)
        except ConnectionError:
            return False
        finally:
            line.detach()
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        for fd in fds:
            os.set_inheritable(fd, False)
            self.descriptors.append(fd)
        self.inbox.feed(data)
        return bool(data)

    def send(self, *message: Any) -> None:
        """Never blocks: all that can be unread on one line fits in the socket's buffer."""
        with suppress(OSError):  # The supervisor is dead, and the work goes on without it.
            os.write(self.fd, encode(*message))

    def hang_up(self) -> None:
        """Close the line for every process that has a copy."""
        with socket.socket(fileno=os.dup(self.fd)) as copy, suppress(OSError):
            copy.shutdown(socket.SHUT_RDWR)
