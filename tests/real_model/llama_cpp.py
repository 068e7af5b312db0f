"""Real Pi with a real model, which llama.cpp serves. `make test-real-model` runs this file."""

import os
import secrets
import socket
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from nursery_agents import Model, Task, events, open_supervisor
from tests.pi.set_up import write
from tests.support import read_until, until

FOLDER = Path(os.environ["REAL_MODEL_FOLDER"])
WINDOW = 8192
QUESTION = "What is the capital of France?"
LONG_STORY = "Write a very long story about a dragon, in ten chapters."


class Server:
    """A llama.cpp on loopback that demands a key, and that can be killed and started again."""

    def __init__(self, nursery):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._key = secrets.token_hex()
        self._nursery = nursery
        self._process = None

    def model(self, **options):
        url = f"http://127.0.0.1:{self._port}/v1"
        options = {"api_key": self._key, "max_output_tokens": 1000, **options}
        return Model("smol", base_url=url, context_window=WINDOW, temperature=0, **options)

    async def start(self):
        await self._nursery.start(self._serve)

    async def kill(self):
        self._process.kill()
        await self._process.wait()

    async def _serve(self, task_status):
        command = [FOLDER / "llama/bin/llama-server", "--model", FOLDER / "smol.gguf", "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(self._port), "--api-key", self._key]
        command += ["--ctx-size", str(WINDOW), "--parallel", "1", "--threads", "1"]
        process = self._process = await trio.lowlevel.open_process(command, stderr=subprocess.PIPE)
        try:
            async with process.stderr as log:
                await read_until(log, "all slots are idle")
                task_status.started()
                async for _ in log:
                    pass
        finally:
            with trio.CancelScope(shield=True):
                process.kill()
                await process.wait()


@pytest.fixture
async def server(nursery):
    server = Server(nursery)
    await server.start()
    yield server
    await server.kill()


@asynccontextmanager
async def open_pi(pi, kind, **options):
    """Open a supervisor whose Pi knows no model, and has instructions that a tiny model follows."""
    folder = Path(os.environ["PI_CODING_AGENT_DIR"])
    write(folder / "SYSTEM.md", "You are a helpful assistant.")
    write(folder / "settings.json", {"retry": {"baseDelayMs": 10}})
    runner = kind(pi.command, env={"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"})
    async with open_supervisor(runner=runner, **options) as supervisor:
        yield supervisor


def ask(server, prompt, **options):
    return Task(prompt, model=server.model(**options), tools=[])


async def test_an_answer_a_limit_and_a_wrong_key(pi, kind, server):
    async with open_pi(pi, kind) as supervisor:
        answer = await supervisor.run(ask(server, QUESTION))
        assert "Paris" in answer.value
        assert answer.usage.total_tokens > 0
        cut = await supervisor.run(ask(server, LONG_STORY, max_output_tokens=8))
        assert (cut.stop_reason, cut.usage.output_tokens) == ("token_limit", 8)
        refused = await supervisor.run(ask(server, QUESTION, api_key="wrong"))
        assert refused.provider_error.kind == "auth"


async def test_a_cancel_in_mid_stream_frees_the_servers_only_slot(pi, kind, server):
    async with open_pi(pi, kind) as supervisor:
        child = supervisor.spawn(ask(server, LONG_STORY))
        first = await until(child, events.TextDelta)
        child.cancel()
        result = await child.wait()
        assert result.stop_reason == "cancelled"
        assert result.output.startswith(first.text)
        assert "Paris" in (await supervisor.run(ask(server, QUESTION))).value


async def test_an_overflow(pi, kind, server):
    async with open_pi(pi, kind) as supervisor:
        result = await supervisor.run(ask(server, "one two three " * WINDOW))
    assert result.provider_error.kind == "context_overflow", result.error


async def test_a_server_that_dies_in_mid_stream_and_returns_is_waited_for(pi, kind, server):
    async with open_pi(pi, kind, provider_wait=300) as supervisor:
        child = supervisor.spawn(
            ask(server, f"{QUESTION} Tell me about that city in three sentences.")
        )
        await until(child, events.TextDelta)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.kill)
            await until(child, events.Activity, lambda event: event.name == "waiting_for_provider")
        await server.start()
        result = await child.wait()
    assert "Paris" in result.value
    assert len(result.attempts) == 1
