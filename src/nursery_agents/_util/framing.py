"""Splits a stream of bytes into lines of a limited length."""

from typing import Final

import attrs

DEFAULT_MAX_LINE_BYTES: Final = 25 * 1024 * 1024
EXCERPT_BYTES: Final = 200


@attrs.frozen
class Oversized:
    """A line that is longer than the limit. Only its first bytes, `head`, are kept."""

    head: bytes


class LineSplitter:
    """Collects chunks of bytes into lines. Only LF ends a line, and no byte is scanned twice."""

    def __init__(self, max_line_bytes: int) -> None:
        self._limit = max_line_bytes
        self._pending = bytearray()
        self._skipping = False

    @property
    def in_mid_line(self) -> bool:
        return bool(self._pending) or self._skipping

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """Return the lines that `data` completes, and any line that it takes over the limit."""
        lines: list[bytes | Oversized] = []
        *line_ends, rest = data.split(b"\n")
        is_whole = not self.in_mid_line
        for piece in line_ends:
            if is_whole and len(piece) <= self._limit:
                lines.append(piece)
                continue
            is_whole = True
            self._extend(piece, lines)
            if not self._skipping:
                lines.append(bytes(self._pending))
            self._pending.clear()
            self._skipping = False
        self._extend(rest, lines)
        return lines

    def _extend(self, piece: bytes, lines: list[bytes | Oversized]) -> None:
        if self._skipping:
            return
        self._pending += piece
        if len(self._pending) > self._limit:
            lines.append(Oversized(bytes(self._pending[: min(EXCERPT_BYTES, self._limit)])))
            self._pending.clear()
            self._skipping = True
