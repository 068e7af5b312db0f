"""The HTTP server behind a scripted model."""

import secrets
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import attrs
import h11
import trio
from trio.lowlevel import enable_ki_protection

from .._util.scopes import open_transparent_nursery
from ._script import KEPT_REQUESTS, HttpError, Reply, Request, Script, ask, is_failure
from ._wire import AgentFormat, WireFormat

_MAX_BODY_BYTES: Final = 256 * 1024 * 1024
_WRONG_KEY: Final = HttpError(401, "Invalid API key. The scripted model takes only its `api_key`")


class ScriptServer:
    """Answers each request from a script.

    Pi is answered in the format `wire`. Each of `agents` has its name at the start of its path.

    Attributes:
        key: The API key that a request must have, so that no other local program runs the script.
        requests: The latest requests, oldest first.
    """

    def __init__(self, script: Script, wire: WireFormat, agents: Mapping[str, AgentFormat]) -> None:
        self.key = secrets.token_hex()
        self.requests: deque[Request] = deque(maxlen=KEPT_REQUESTS)
        self._script = script
        self._wire = wire
        self._agents = agents
        # By prompt and turn, how many requests in a row have just failed.
        self._failures: Counter[tuple[str, int]] = Counter()

    @enable_ki_protection
    async def serve(self, stream: trio.abc.Stream) -> None:
        """Answer the one request of a connection."""
        http = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):  # Pi hung up.
            received = await self._read_request(http, stream)
            if received is None:
                return
            async with open_transparent_nursery() as nursery:
                nursery.start_soon(_cancel_on_hang_up, stream, nursery.cancel_scope)
                await self._answer(http, stream, *received)
                nursery.cancel_scope.cancel()

    async def _read_request(
        self, http: h11.Connection, stream: trio.abc.Stream
    ) -> tuple[str, bytes | None] | None:
        """Return a request's path and body, or None if it is no POST, is cut or is too long.

        The body of a request that lacks the key is read and not kept, and None takes its place.
        """
        path = ""
        body: bytearray | None = None
        size = 0
        while size <= _MAX_BODY_BYTES:
            event = http.next_event()
            match event:
                case h11.NEED_DATA:
                    http.receive_data(bytes(await stream.receive_some()))
                case h11.Request(method=b"POST"):
                    path = event.target.decode()
                    body = bytearray() if self._is_authorised(event) else None
                case h11.Data():
                    size += len(event.data)
                    if body is not None:
                        body += event.data
                case h11.EndOfMessage():
                    return path, None if body is None else bytes(body)
                case _:
                    break
        return None

    def _is_authorised(self, request: h11.Request) -> bool:
        key = self.key.encode()
        accepted = [(b"authorization", b"Bearer " + key), (b"x-api-key", key)]
        return any(header in request.headers for header in accepted)

    async def _answer(
        self, http: h11.Connection, stream: trio.abc.Stream, path: str, body: bytes | None
    ) -> None:
        async def send(*parts: h11.Event) -> None:
            await stream.send_all(b"".join(http.send(part) or b"" for part in parts))

        agent = self._agents.get(path.lstrip("/").partition("/")[0])
        wire = agent or self._wire
        if body is None:
            await send(*_refusal(_WRONG_KEY, wire))
            return
        request = wire.read_request(body)
        reply: Reply | HttpError | None = None if agent is None else agent.answer_aside(body)
        if reply is None:
            reply = await self._ask_script(request)
            if agent is not None and isinstance(reply, Reply):
                reply = agent.translate_calls(reply, body)
        if isinstance(reply, HttpError):
            await send(*_refusal(reply, wire))
            return
        opening = wire.opening_chunks(reply, request)
        await send(_head(200, "text/event-stream"), h11.Data(opening))
        for piece in reply.pieces:
            await trio.sleep(reply.delay)
            if piece:
                await send(h11.Data(wire.text_chunk(piece)))
        if reply.end == "hang":
            await trio.sleep_forever()
        if reply.end != "cut":
            closing = wire.closing_chunks(reply, request.turn)
            await send(h11.Data(closing), h11.EndOfMessage())

    async def _ask_script(self, request: Request) -> Reply | HttpError:
        prompt_and_turn = (request.prompt, request.turn)
        request = attrs.evolve(request, attempt=self._failures.pop(prompt_and_turn, 0))
        self.requests.append(request)
        reply = await ask(self._script, request)
        if is_failure(reply):
            self._failures[prompt_and_turn] = request.attempt + 1
        return reply


def _head(status: int, content_type: str, *more: tuple[str, str]) -> h11.Response:
    headers = [("content-type", content_type), ("connection", "close"), *more]
    return h11.Response(status_code=status, headers=headers)


def _refusal(error: HttpError, wire: WireFormat) -> list[h11.Event]:
    if error.body is None:
        error = attrs.evolve(error, body=wire.error_body(error.status, error.message))
    head = _head(error.status, "application/json", *error.headers.items())
    return [head, h11.Data(error.text.encode()), h11.EndOfMessage()]


@enable_ki_protection
async def _cancel_on_hang_up(stream: trio.abc.Stream, scope: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
    scope.cancel()
