"""The connection to the extension in Pi, which carries one JSON message a line."""

import json
import math
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import trio

from ..._util.framing import LineSplitter, Oversized
from ..._util.scopes import open_transparent_nursery

# A forked conversation comes as one line, and this is more than a string in Node can hold.
_MAX_LINE_BYTES: Final = 1024**3
_FLUSH_SECONDS: Final = 5.0  # How long the last messages may take to be written.

Message = dict[str, Any]
_Outgoing = tuple[Message, trio.Event]  # The event is set once the message has been written.


class Connection:
    """This process's end of the connection. Get one from `open_connection`."""

    def __init__(
        self, source: trio.abc.ReceiveStream, outbox: trio.MemorySendChannel[_Outgoing]
    ) -> None:
        self._source = source
        self._outbox = outbox
        self._splitter = LineSplitter(_MAX_LINE_BYTES)
        self._lines: deque[bytes | Oversized] = deque()

    async def receive(self) -> Message | None:
        """Return Pi's next message, or None once Pi has closed the connection or died."""
        with suppress(trio.BrokenResourceError):
            while not self._lines:
                data = await self._source.receive_some()
                if not data:
                    break
                self._lines += self._splitter.feed(bytes(data))
        line = self._lines.popleft() if self._lines else None
        return json.loads(line) if isinstance(line, bytes) else None

    def post(self, kind: str, **fields: object) -> trio.Event:
        """Queue a message. Return an event that is set once it is written, or once Pi is gone.

        The queue has no limit of its own. Most messages follow from a call of Pi's, so those calls
        bound their number. A caller that posts any other kind must wait for the event.
        """
        is_written = trio.Event()
        self._outbox.send_nowait(({"kind": kind, **fields}, is_written))
        return is_written


@asynccontextmanager
async def open_connection() -> AsyncIterator[Connection]:
    """Take stdin and stdout for the connection, so that nothing else can use or inherit them."""
    source, sink = (trio.lowlevel.FdStream(os.dup(fd)) for fd in (0, 1))
    with open(os.devnull, "r+b") as nothing:  # noqa: ASYNC230  # This cannot block.
        for fd in (0, 1):
            os.dup2(nothing.fileno(), fd)
    outbox, unwritten = trio.open_memory_channel[_Outgoing](math.inf)

    async def write() -> None:
        async for message, is_written in unwritten:
            with suppress(trio.BrokenResourceError):
                await sink.send_all(json.dumps(message).encode() + b"\n")
            is_written.set()

    async with source, sink, open_transparent_nursery() as nursery:
        nursery.start_soon(write)
        with outbox:
            yield Connection(source, outbox)
        nursery.cancel_scope.relative_deadline = _FLUSH_SECONDS
