"""The keeper's end of a lifeline."""

import os
import socket
from contextlib import suppress
from typing import Any

from .messages import Decoder, encode


class Line:
    """The warden has a copy too, so the supervisor sees it close only when both are done."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.inbox = Decoder()

    def receive(self) -> bool:
        """Read into `inbox`, blocking if nothing has come. Return False if the line is closed."""
        try:
            data = os.read(self.fd, 16 * 1024)
        except ConnectionError:
            return False
        self.inbox.feed(data)
        return bool(data)

    def send(self, *message: Any) -> None:
        """Never blocks: all that one line ever carries this way fits in the socket's buffer."""
        with suppress(OSError):  # The supervisor is dead, and the work goes on without it.
            os.write(self.fd, encode(*message))

    def hang_up(self) -> None:
        """Close the line for every process that has a copy."""
        with socket.socket(fileno=os.dup(self.fd)) as copy, suppress(OSError):
            copy.shutdown(socket.SHUT_RDWR)
