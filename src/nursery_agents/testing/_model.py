"""A scripted model on loopback, and a Pi configuration that points at it."""

import json
import secrets
import tempfile
from collections import Counter, deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import h11
import trio
from trio.lowlevel import enable_ki_protection

from .._util.public import public_in
from .._util.scopes import in_thread, open_transparent_nursery, protected_context
from ..process.keepers.folders import Folder, sweep
from ..process.support import require_posix
from ..runners import SubprocessRunner
from . import _openai
from ._script import DOLLARS_PER_MILLION, MODEL, HttpError, Request, Script, is_failure, play

_KEPT_REQUESTS: Final = 1000
_MAX_BODY_BYTES: Final = 256 * 1024 * 1024


@public_in("nursery_agents.testing")
class ScriptedModel:
    """A running scripted model. Get one from `open_scripted_model`.

    Attributes:
        name: Its `provider/id`, which is the default model in `agent_dir`.
        agent_dir: The temporary folder that Pi takes for the user's configuration.
        env: The variables that make Pi use `agent_dir`.
    """

    def __init__(self, script: Script, folder: Path, port: int) -> None:
        self.name = MODEL
        self.agent_dir = folder / "agent"
        self.env: Mapping[str, str] = {
            "PI_CODING_AGENT_DIR": str(self.agent_dir),
            "TMPDIR": str(folder),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        self._script = script
        self._port = port
        self._key = secrets.token_hex()  # So that no other local program can run the script.
        self._requests: deque[Request] = deque(maxlen=_KEPT_REQUESTS)
        self._failures: Counter[tuple[str, int]] = Counter()

    @property
    def requests(self) -> Sequence[Request]:
        """The latest 1,000 requests, oldest first."""
        return list(self._requests)

    def runner(self, command: Sequence[str] | None = None, **options: Any) -> SubprocessRunner:
        """A `SubprocessRunner`, with these arguments, whose children use this model."""
        env = {**self.env, **(options.pop("env", None) or {})}
        return SubprocessRunner(command, env=env, **options)

    def _configure_pi(self, settings: Mapping[str, Any]) -> None:
        provider, model_id = MODEL.split("/")
        cost = {**DOLLARS_PER_MILLION, "cacheRead": 0, "cacheWrite": 0}
        # A task is refused a thinking level that its model lacks, so this model has them all.
        thinking = {"reasoning": True, "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"}}
        endpoint = {
            "baseUrl": f"http://127.0.0.1:{self._port}/v1",
            "api": "openai-completions",
            "apiKey": self._key,
            "models": [{"id": model_id, "cost": cost, "input": ["text", "image"], **thinking}],
        }
        self.agent_dir.mkdir()
        (self.agent_dir / "models.json").write_text(json.dumps({"providers": {provider: endpoint}}))
        defaults = {"defaultProvider": provider, "defaultModel": model_id}
        (self.agent_dir / "settings.json").write_text(json.dumps({**defaults, **settings}))

    @enable_ki_protection
    async def _serve(self, stream: trio.abc.Stream) -> None:
        http = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):  # Pi hung up.
            if (body := await self._read_body(http, stream)) is None:
                return
            async with open_transparent_nursery() as nursery:
                nursery.start_soon(_cancel_on_hang_up, stream, nursery.cancel_scope)
                await self._answer(http, stream, _openai.read_request(body))
                nursery.cancel_scope.cancel()

    async def _read_body(self, http: h11.Connection, stream: trio.abc.Stream) -> bytes | None:
        body = bytearray()
        while len(body) <= _MAX_BODY_BYTES:
            match event := http.next_event():
                case h11.NEED_DATA:
                    http.receive_data(bytes(await stream.receive_some()))
                case h11.Request() if self._is_authorised(event):
                    pass
                case h11.Data():
                    body += event.data
                case h11.EndOfMessage():
                    return bytes(body)
                case _:
                    break
        return None

    def _is_authorised(self, request: h11.Request) -> bool:
        return (b"authorization", f"Bearer {self._key}".encode()) in request.headers

    async def _answer(
        self, http: h11.Connection, stream: trio.abc.Stream, request: Request
    ) -> None:
        async def send(*parts: h11.Event) -> None:
            await stream.send_all(b"".join(http.send(part) or b"" for part in parts))

        def head(status: int, content_type: str) -> h11.Response:
            headers = [("content-type", content_type), ("connection", "close")]
            return h11.Response(status_code=status, headers=headers)

        place = (request.prompt, request.turn)
        request = attrs.evolve(request, attempt=self._failures.pop(place, 0))
        self._requests.append(request)
        reply = play(self._script, request)
        if is_failure(reply):
            self._failures[place] = request.attempt + 1
        if isinstance(reply, HttpError):
            body = h11.Data(_openai.error_body(reply.message))
            await send(head(reply.status, "application/json"), body, h11.EndOfMessage())
            return
        await send(head(200, "text/event-stream"))
        for piece in reply.pieces:
            await trio.sleep(reply.delay)
            await send(h11.Data(_openai.text_chunk(piece)))
        if reply.end == "hang":
            await trio.sleep_forever()
        if reply.end != "cut":
            await send(h11.Data(_openai.closing_chunks(reply, request.turn)), h11.EndOfMessage())


@enable_ki_protection
async def _cancel_on_hang_up(stream: trio.abc.Stream, scope: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
    scope.cancel()


def _make_folder() -> Folder:
    sweep(root := tempfile.gettempdir())
    return Folder.make(root)


@protected_context
async def open_scripted_model(
    script: Script, *, settings: Mapping[str, Any] | None = None
) -> AsyncIterator[ScriptedModel]:
    """Serve `script` as an OpenAI-compatible model on loopback, for the length of the block.

    A request that the script does not cover cancels the block and raises `UnscriptedTaskError`.

    Args:
        settings: More entries for the `settings.json` that Pi will read.
    """
    require_posix()
    folder = await in_thread(_make_folder)
    try:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        async with listener, open_transparent_nursery() as nursery:
            model = ScriptedModel(script, Path(folder.tmp), listener.socket.getsockname()[1])
            await in_thread(partial(model._configure_pi, settings or {}))
            serve = partial(trio.serve_listeners, handler_nursery=nursery)
            await nursery.start(serve, model._serve, [listener])
            try:
                yield model
            finally:
                nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await in_thread(folder.remove)
