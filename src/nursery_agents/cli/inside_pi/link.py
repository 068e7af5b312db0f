"""JSON lines to and from Pi."""

import json
import math
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import trio

from ..._util.scopes import open_transparent_nursery
from ...pi.framing import LineSplitter, Oversized

_MAX_LINE_BYTES: Final = 1024**3  # More than a string of Node's, in which a fork comes.
_LAST_WORDS_SECONDS: Final = 5.0

Message = dict[str, Any]
_Letter = tuple[Message, trio.Event]


class Link:
    def __init__(self, source: trio.abc.ReceiveStream, outbox: trio.MemorySendChannel[_Letter]):
        self._source = source
        self._outbox = outbox
        self._splitter = LineSplitter(_MAX_LINE_BYTES)
        self._lines: deque[bytes | Oversized] = deque()

    async def receive(self) -> Message | None:
        """None once Pi has hung up, or died."""
        with suppress(trio.BrokenResourceError):
            while not self._lines and (data := await self._source.receive_some()):
                self._lines += self._splitter.feed(bytes(data))
        line = self._lines.popleft() if self._lines else None
        return json.loads(line) if isinstance(line, bytes) else None

    def post(self, kind: str, **fields: object) -> trio.Event:
        """Pi's own calls bound most messages. Whoever posts others waits for this event, which is
        set once the message is written, or Pi is gone.
        """
        self._outbox.send_nowait(({"kind": kind, **fields}, is_written := trio.Event()))
        return is_written


@asynccontextmanager
async def open_link() -> AsyncIterator[Link]:
    """Take stdin and stdout over, so that nothing else can print there, or inherit them."""
    source, sink = (trio.lowlevel.FdStream(os.dup(fd)) for fd in (0, 1))
    with open(os.devnull, "r+b") as nothing:  # noqa: ASYNC230  # It cannot block.
        for fd in (0, 1):
            os.dup2(nothing.fileno(), fd)
    outbox, unwritten = trio.open_memory_channel[_Letter](math.inf)

    async def write() -> None:
        async for message, is_written in unwritten:
            with suppress(trio.BrokenResourceError):
                await sink.send_all(json.dumps(message).encode() + b"\n")
            is_written.set()

    async with source, sink, open_transparent_nursery() as nursery:
        nursery.start_soon(write)
        with outbox:
            yield Link(source, outbox)
        nursery.cancel_scope.relative_deadline = _LAST_WORDS_SECONDS
