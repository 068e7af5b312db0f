"""The socket in a child's private folder, on which the child's MCP server listens."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from ..._util.json_fields import Record
from ..._util.threads import in_thread
from ...acp import relay
from ...acp.tool_server import SERVER_NAME, ToolConnection, ToolServer
from ...process.python import interpreter
from ...process.sockets import bind_privately

_MAX_CONNECTIONS: Final = 8
_MAX_UNWRITTEN_LINES: Final = 4096


class ToolSocket:
    """Carries the lines between the relays that an agent starts and the agent's `ToolServer`."""

    def __init__(self, server: ToolServer, max_line_bytes: int) -> None:
        self._server = server
        self._max_line_bytes = max_line_bytes
        self._scope = trio.CancelScope(shield=True)  # An agent needs its replies in an abort too.

    async def open(self, scratch: str, nursery: trio.Nursery) -> Record:
        """Listen until `close`, and return the server's entry for the agent. Raises `OSError`."""
        path = Path(scratch, "tools.sock")
        command = interpreter()
        bound = await in_thread(partial(bind_privately, path, socket.SOCK_STREAM))
        listener = trio.socket.from_stdlib_socket(bound)
        listener.listen()
        nursery.start_soon(self._accept, trio.SocketListener(listener))
        args = ["-I", "-S", relay.__file__, str(path)]
        return {"name": SERVER_NAME, "command": command, "args": args, "env": []}

    def close(self) -> None:
        self._scope.cancel()

    @enable_ki_protection
    async def _accept(self, listener: trio.SocketListener) -> None:
        room = trio.Semaphore(_MAX_CONNECTIONS)
        with self._scope, listener.socket:
            async with trio.open_nursery() as nursery:
                while True:
                    await room.acquire()
                    try:
                        stream = await listener.accept()
                    except OSError as error:
                        self._server.on_fault(f"a call that could not be taken: {error}")
                        return
                    nursery.start_soon(self._serve, stream, room.release)

    @enable_ki_protection
    async def _serve(self, stream: trio.SocketStream, on_end: Callable[[], None]) -> None:
        outbox, unwritten = trio.open_memory_channel[bytes](_MAX_UNWRITTEN_LINES)

        def send(line: bytes) -> None:
            try:
                outbox.send_nowait(line)
            except trio.WouldBlock:
                self._server.on_fault("calls, and does not read the replies")

        async def write() -> None:
            with suppress(trio.BrokenResourceError):
                async for line in unwritten:
                    await stream.send_all(line)

        connection = ToolConnection(self._server, send, self._max_line_bytes)
        with stream.socket:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(write)
                with suppress(trio.BrokenResourceError):
                    async for data in stream:
                        connection.receive(bytes(data))
                connection.close()
                nursery.cancel_scope.cancel()
        on_end()
