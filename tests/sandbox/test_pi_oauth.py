"""A subscription's login works in a sandbox, and is refreshed only outside."""

import json
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs

import h11
import pytest
import trio

from nursery_agents import StopReason
from tests.sandbox.home_support import home
from tests.sandbox.pi_support import entry_of, extension, read, set_providers, shell, write
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import NEWEST, OLDEST, PINNED, obey, real_pi

__all__ = ["home"]
pytestmark = NEEDS_BUBBLEWRAP


class Gateway:
    """Hands out tokens as Pi's provider Radius expects. Each token ends the one before it."""

    def __init__(self, model):
        self.model = model
        self.count = 0
        self.asked = trio.Event()
        self.may_answer = trio.Event()

    def expire(self, refresh=None):
        login = {"type": "oauth", "access": "old", "refresh": refresh or f"refresh-{self.count}"}
        expires = (time.time() - 1) * 1000
        write(self.model.agent_dir / "auth.json", {"gateway": {**login, "expires": expires}})

    @property
    def stored(self):
        return read(self.model.agent_dir / "auth.json")["gateway"]["refresh"]

    async def serve(self, stream):
        http = h11.Connection(h11.SERVER)
        body = b""
        event = http.next_event()
        while not isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            elif isinstance(event, h11.Data):
                body += event.data
            event = http.next_event()
        status, answer = 400, {"error": "invalid_grant"}
        if parse_qs(body.decode()).get("refresh_token") == [f"refresh-{self.count}"]:
            self.count += 1
            access = self.model._server.key = f"access-{self.count}"
            tokens = {"access_token": access, "refresh_token": f"refresh-{self.count}"}
            status, answer = 200, {**tokens, "expires_in": 3600}
        self.asked.set()
        await self.may_answer.wait()
        head = h11.Response(status_code=status, headers=[("connection", "close")])
        for part in (head, h11.Data(json.dumps(answer).encode()), h11.EndOfMessage()):
            await stream.send_all(http.send(part))


@asynccontextmanager
async def open_gateway(model):
    gateway = Gateway(model)
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(
            partial(trio.serve_tcp, gateway.serve, 0, host="127.0.0.1")
        )
        models = [{"id": "m", "api": entry_of(model)["api"], "baseUrl": model.base_url}]
        address = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        set_providers(model, {"gateway": {"oauth": "radius", "baseUrl": address, "models": models}})
        write(model.agent_dir / "settings.json", {"defaultProjectTrust": "always"})
        gateway.expire()
        yield gateway
        nursery.cancel_scope.cancel()


@pytest.fixture(
    params=[PINNED, *(pytest.param(v, marks=pytest.mark.extended) for v in (OLDEST, NEWEST))]
)
def any_pi(request):
    return real_pi(request.param)


async def test_a_login_is_refreshed_outside_at_the_start_and_during_the_run(any_pi, home):
    def script(request):
        if request.turn == 0 and "later" in request.prompt:
            gateway.expire()
        return obey(request)

    look = "cat $PI_CODING_AGENT_DIR/auth.json"
    loads_outside = extension(f'try {{ fs.writeFileSync("{home}/loaded", ""); }} catch {{}}')
    async with any_pi.open(script) as (supervisor, model), open_gateway(model) as gateway:
        gateway.may_answer.set()
        for folder in (model.agent_dir, Path(".pi")):
            write(folder / "extensions/loads.js", loads_outside)
        children = [supervisor.spawn(shell(look, model="gateway/m")) for _ in range(2)]
        for child in children:
            output = (await child.wait()).check().output
            assert "access-1" in output
            assert "refresh-" not in output
        assert (gateway.count, gateway.stored) == (1, "refresh-1")
        (await supervisor.run(shell("echo later", model="gateway/m"))).check()
        assert (gateway.count, gateway.stored) == (2, "refresh-2")
        assert not (home / "loaded").exists()
        exposed = await supervisor.run(shell(look, False, model="gateway/m"))
        assert "refresh-2" in exposed.check().output
        assert (home / "loaded").exists()


async def test_a_refresh_outlasts_its_cancelled_child_and_a_bad_login_is_refused(pi, home):
    async with pi.open(obey) as (supervisor, model), open_gateway(model) as gateway:
        child = supervisor.spawn(shell("true", model="gateway/m"))
        await gateway.asked.wait()
        child.cancel()
        await child.wait()
        gateway.may_answer.set()
        (await supervisor.run(shell("true", model="gateway/m"))).check()
        assert (gateway.count, gateway.stored) == (1, "refresh-1")

        calls = len(model.requests)
        gateway.expire("revoked")
        revoked = await supervisor.run(shell("true", model="gateway/m"))
        login = read(model.agent_dir / "auth.json")["gateway"]
        write(model.agent_dir / "auth.json", {"added": login})
        of_extension = await supervisor.run(shell("true", model="added/m"))
    assert revoked.stop_reason is of_extension.stop_reason is StopReason.SPAWN_ERROR
    assert "invalid_grant" in revoked.error
    assert "/login" in revoked.error
    assert "is refreshed by an extension" in of_extension.error
    assert len(model.requests) == calls
