"""Many children on one stream, without I/O. `link.mjs` is the other end.

A frame is a child's number, a kind, the payload's length and the payload. Number 0 is the host.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any, Final

RPC: Final = 0  # Lines of Pi's RPC.
CONTROL: Final = 1  # One JSON object.
OUTPUT: Final = 2  # To the host: a command's number, and bytes that it wrote.

_HEADER: Final = struct.Struct(">IBI")
# The largest holds a command, which a model wrote.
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
    """RPC is passed on piece by piece, so that each child's own limit on lines applies to it."""

    def __init__(self) -> None:
        self._pending = bytearray()  # Of a header, or of a control message.
        self._header: tuple[int, int] | None = None
        self._missing = _HEADER.size

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes | Control]]:
        """Raises `ValueError` if these are not frames."""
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
                self._header, self._missing = None, _HEADER.size
                if header[1] == CONTROL:
                    yield header[0], json.loads(self._pending)
            self._pending.clear()

    def _begin(self, number: int, kind: int, length: int) -> None:
        if not length or kind not in (RPC, CONTROL) or (kind and length > _MAX_CONTROL_BYTES):
            raise ValueError(f"{bytes(self._pending)!r} begins no frame")
        self._header, self._missing = (number, kind), length
