"""Commands to the supervisor that owns a child, as one line of JSON each way over a socket.

Only the owner ever signals a child. The owner sends a greeting first, so a command never waits in
the queue of an owner that is not listening, to be carried out later.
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
from .._util.scopes import open_transparent_nursery
from .._util.threads import in_thread
from ._database import StoreError
from ._files import locate
from ._reader import Row
from ._sockets import Sockets, keep_from_forks

PATIENCE = 10.0
CANCEL_BATCH: Final = "cancel_batch"  # This command names no child, and its text is the batch.
_MAX_LINE_BYTES: Final = 64 * 1024 * 1024
_OUT_OF_DESCRIPTORS_PAUSE: Final = 0.1

Message = dict[str, Any]
# A handler takes a command, a child's id and a text.
CommandHandler = Callable[[str, str, str], Awaitable[None]]


@enable_ki_protection
async def serve(listening: socket.socket, handle_command: CommandHandler) -> None:
    """Answer commands until cancelled.

    `handle_command` may raise `ChildFinishedError` or `ValueError`, which go to the sender.
    """
    with keep_from_forks(trio.socket.from_stdlib_socket(listening)) as listener:
        async with open_transparent_nursery() as nursery:
            while True:
                try:
                    connection, _ = await listener.accept()
                except OSError:  # No event announces a free descriptor. trio's servers sleep too.
                    await trio.sleep(_OUT_OF_DESCRIPTORS_PAUSE)
                else:
                    stream = trio.SocketStream(keep_from_forks(connection))
                    nursery.start_soon(_answer, stream, handle_command)


@enable_ki_protection
async def _answer(stream: trio.SocketStream, handle_command: CommandHandler) -> None:
    """Serve one connection. The command is cancelled if its sender disconnects."""
    with stream.socket, suppress(trio.BrokenResourceError):
        await _send(stream, {})
        request = await _receive(stream)
        if request is None:
            return
        async with open_transparent_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, stream, nursery.cancel_scope)
            await _send(stream, await _carry_out(request, handle_command))
            nursery.cancel_scope.cancel()


async def _carry_out(request: Message, handle_command: CommandHandler) -> Message:
    """Carry out a request, and return the reply."""
    match request:
        case {"command": str(command), "child": str(child_id), "text": str(text)}:
            try:
                await handle_command(command, child_id, text)
            except (ChildFinishedError, ValueError) as error:
                return {"error": str(error), "finished": isinstance(error, ChildFinishedError)}
            return {}
    return {"error": "that is not a command"}


@enable_ki_protection
async def _cancel_on_disconnect(stream: trio.SocketStream, scope: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
    scope.cancel()


async def send_command(path: Path, row: Row, name: str, text: str) -> None:
    """Send a command to the child's owner, and wait until the owner has carried it out.

    Raises `ChildFinishedError` if the child has ended, and `StoreError` for any other failure.
    """
    who = f"the supervisor of child {row.status.id}, process {row.status.supervisor_pid},"
    await _ask(path, row.owner, who, {"command": name, "child": row.status.id, "text": text})


async def send_batch_cancellation(path: Path, owner: str, batch: str) -> None:
    """Have an owner stop its part of a batch. Raises `StoreError`."""
    who = f"the supervisor of the batch {batch!r}, process {owner.partition('-')[0]},"
    try:
        await _ask(path, owner, who, {"command": CANCEL_BATCH, "child": "", "text": batch})
    except ChildFinishedError:  # An older supervisor takes every command to be about a child.
        raise StoreError(
            f"{who} is of an older version, which cannot cancel a batch, so nothing was done. "
            "Stop that program with Ctrl-C, or cancel its children by their ids"
        ) from None


async def _ask(path: Path, owner: str, who: str, message: Message) -> None:
    """Send one request to `owner`, which the error messages call `who`."""
    request = _encode(message)
    if len(request) > _MAX_LINE_BYTES:
        raise ValueError(f"the text takes over {_MAX_LINE_BYTES:,} bytes")
    try:
        connected = await in_thread(lambda: Sockets(locate(path)).connect(owner))
    except OSError as error:
        raise StoreError(
            f"{who} cannot be reached ({error.strerror or error}), so nothing was done"
        ) from None
    reply = None
    connection = trio.socket.from_stdlib_socket(connected)
    with connection, suppress(trio.BrokenResourceError):
        stream = trio.SocketStream(connection)
        with trio.move_on_after(PATIENCE) as scope:
            await _receive(stream)
        if scope.cancelled_caught:
            raise StoreError(f"{who} did not answer in {PATIENCE:g} s, so nothing was done")
        await stream.send_all(request)
        reply = await _receive(stream)
    if reply is None:
        raise StoreError(f"{who} ended before it answered")
    if "error" in reply:
        raise (ChildFinishedError if reply.get("finished") else StoreError)(reply["error"])


def _encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


async def _send(stream: trio.SocketStream, message: Message) -> None:
    await stream.send_all(_encode(message))


async def _receive(stream: trio.SocketStream) -> Message | None:
    """Read one message. Return None if the line is cut short, too long or not a JSON object."""
    data = bytearray()
    while not data.endswith(b"\n"):  # The two sides take turns, so nothing follows a line.
        if len(data) > _MAX_LINE_BYTES:
            return None
        piece = await stream.receive_some()
        if not piece:
            return None
        data += piece
    with suppress(ValueError, RecursionError):
        message = json.loads(data)
        if isinstance(message, dict):
            return message
    return None
