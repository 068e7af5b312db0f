"""Commands to a child's owner, a line of JSON each way. Nobody else ever signals a child.

The owner speaks first, so a command is never left in the queue of one that is not listening.
"""

import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import trio
from trio.lowlevel import enable_ki_protection

from .._util.errors import ChildFinishedError
from .._util.scopes import in_thread, open_transparent_nursery
from ._database import StoreError, locate
from ._reader import Row
from ._sockets import Sockets, keep_from_forks

PATIENCE = 10.0
_MAX_LINE_BYTES: Final = 64 * 1024 * 1024
_OUT_OF_DESCRIPTORS_PAUSE: Final = 0.1

Message = dict[str, Any]
Obey = Callable[[str, str, str], Awaitable[None]]  # The command, a child's id and a text.


@enable_ki_protection
async def serve(listening: socket.socket, obey: Obey) -> None:
    """Until cancelled. `obey` may raise `ChildFinishedError` or `ValueError`."""
    with keep_from_forks(trio.socket.from_stdlib_socket(listening)) as listener:
        async with open_transparent_nursery() as nursery:
            while True:
                try:
                    line, _ = await listener.accept()
                except OSError:  # No event tells of a free descriptor; trio's servers wait too.
                    await trio.sleep(_OUT_OF_DESCRIPTORS_PAUSE)
                else:
                    nursery.start_soon(_answer, trio.SocketStream(keep_from_forks(line)), obey)


@enable_ki_protection
async def _answer(stream: trio.SocketStream, obey: Obey) -> None:
    with stream.socket, suppress(trio.BrokenResourceError):
        await _send(stream, {})
        if (request := await _receive(stream)) is None:
            return
        async with open_transparent_nursery() as nursery:
            nursery.start_soon(_cancel_on_hang_up, stream, nursery.cancel_scope)
            await _send(stream, await _outcome(request, obey))
            nursery.cancel_scope.cancel()


async def _outcome(request: Message, obey: Obey) -> Message:
    match request:
        case {"command": str(command), "child": str(child_id), "text": str(text)}:
            try:
                await obey(command, child_id, text)
            except (ChildFinishedError, ValueError) as error:
                return {"error": str(error), "finished": isinstance(error, ChildFinishedError)}
            return {}
    return {"error": "that is not a command"}


@enable_ki_protection
async def _cancel_on_hang_up(stream: trio.SocketStream, scope: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
    scope.cancel()


async def command(path: Path, row: Row, name: str, text: str) -> None:
    """Raises `ChildFinishedError`, or `StoreError` unless the owner says that it is done."""
    request = _encode({"command": name, "child": row.status.id, "text": text})
    if len(request) > _MAX_LINE_BYTES:
        raise ValueError(f"the text takes over {_MAX_LINE_BYTES:,} bytes")
    owner = f"the supervisor of child {row.status.id}, process {row.status.supervisor_pid},"
    try:
        connected = await in_thread(lambda: Sockets(locate(path)).connect(row.owner))
    except OSError as error:
        raise StoreError(
            f"{owner} cannot be reached ({error.strerror or error}), so nothing was done"
        ) from None
    reply = None
    with trio.socket.from_stdlib_socket(connected) as line, suppress(trio.BrokenResourceError):
        stream = trio.SocketStream(line)
        with trio.move_on_after(PATIENCE) as scope:
            await _receive(stream)
        if scope.cancelled_caught:
            raise StoreError(f"{owner} did not answer in {PATIENCE:g} s, so nothing was done")
        await stream.send_all(request)
        reply = await _receive(stream)
    if reply is None:
        raise StoreError(f"{owner} ended before it answered")
    if "error" in reply:
        raise (ChildFinishedError if reply.get("finished") else StoreError)(reply["error"])


def _encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


async def _send(stream: trio.SocketStream, message: Message) -> None:
    await stream.send_all(_encode(message))


async def _receive(stream: trio.SocketStream) -> Message | None:
    data = bytearray()
    while not data.endswith(b"\n"):  # The two sides take turns, so nothing follows a line.
        if len(data) > _MAX_LINE_BYTES or not (piece := await stream.receive_some()):
            return None
        data += piece
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(data), dict):
            return message
    return None
