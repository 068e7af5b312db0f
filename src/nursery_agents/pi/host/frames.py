"""The frames that carry all of a host's children on one stream. This module does no I/O.

A frame is a child's number, a kind, the payload's length and the payload. The number 0 stands for
the host itself. `link.mjs` is the other end.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any, Final

# The kinds of frame, with their payloads.
RPC: Final = 0  # Lines of Pi's RPC.
CONTROL: Final = 1  # One JSON object.
OUTPUT: Final = 2  # A shell command's number, and bytes that it wrote. Sent only to the host.

_HEADER: Final = struct.Struct(">IBI")
# The largest control message holds a shell command, which a model wrote.
_MAX_CONTROL_BYTES: Final = 64 * 1024 * 1024

Control = Mapping[str, Any]


def rpc(number: int, line: bytes) -> bytes:
    return _frame(number, RPC, line)


def control(number: int, message: Control) -> bytes:
    return _frame(number, CONTROL, json.dumps(message).encode())


def output(number: int, command: int, data: bytes) -> bytes:
    return _frame(number, OUTPUT, command.to_bytes(4) + data)


def _frame(number: int, kind: int, payload: bytes) -> bytes:
    return _HEADER.pack(number, kind, len(payload)) + payload


class FrameReader:
    """Turns the bytes from a host into RPC bytes and control messages, each with its child.

    An RPC payload is passed on in pieces as it arrives, so that each child's own limit on the
    length of a line applies.
    """

    def __init__(self) -> None:
        self._pending = bytearray()  # The start of a header or of a control message.
        self._header: tuple[int, int] | None = None  # The child's number and the kind.
        self._missing = _HEADER.size

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes | Control]]:
        """Yield what `data` adds. Raises `ValueError` if the bytes are not frames."""
        start = 0
        while piece := data[start : start + self._missing]:
            start += len(piece)
            self._missing -= len(piece)
            header = self._header
            if header is not None and header[1] == RPC:
                yield header[0], piece
            else:
                self._pending += piece
            if self._missing:
                continue
            if header is None:
                self._begin(*_HEADER.unpack(self._pending))
            else:
                self._header = None
                self._missing = _HEADER.size
                if header[1] == CONTROL:
                    yield header[0], json.loads(self._pending)
            self._pending.clear()

    def _begin(self, number: int, kind: int, length: int) -> None:
        is_too_long = kind == CONTROL and length > _MAX_CONTROL_BYTES
        if length == 0 or kind not in (RPC, CONTROL) or is_too_long:
            raise ValueError(f"{bytes(self._pending)!r} begins no frame")
        self._header = (number, kind)
        self._missing = length
