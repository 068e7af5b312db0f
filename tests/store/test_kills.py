"""SIGKILL at random moments: 3 moments in `make test`, and 50 more in `make test-all`."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import cattrs
import pytest
import trio

from nursery_agents import Result
from nursery_agents.store import Store
from nursery_agents.testing import open_scripted_model
from tests.exhaustive import extended_if
from tests.support import wait_for_orphans

# Each moment is a text to wait for, and the longest delay after that text. The first kill strikes
# as the store is being made.
FEW_MOMENTS = [(b"\n", 0.02), (b"scripted", 0.1), (b"subprocess-rpc", 0.1)]
MANY_MOMENTS = [(b"\n", 0.02), *[(b"\n", 0.8)] * 6, *[(b"subprocess-rpc", 0.3)] * 3]
# Scripted children beside the real ones keep the store in mid-write for most of the time.
VICTIM = """
import itertools, json, os, cattrs, trio
from nursery_agents import open_supervisor
from nursery_agents.testing import ScriptedRunner

async def fan_out(runner):
    async with open_supervisor(max_concurrency=2, runner=runner, store="store.db") as supervisor:
        async with supervisor.map(itertools.repeat("task")) as results:
            async for result in results:
                os.write(1, json.dumps(cattrs.unstructure(result)).encode() + b"\\n")
                await trio.sleep(0.005)

async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fan_out, None)
        nursery.start_soon(fan_out, ScriptedRunner({"task": "ok"}))

os.write(1, b"\\n")
trio.run(main)
"""


async def kill_one(env, after, delay):
    """Kill a program `delay` seconds after it prints `after`. Return the results that it saw."""
    argv = [sys.executable, "-c", VICTIM]
    victim = await trio.lowlevel.open_process(argv, env=env, stdout=subprocess.PIPE)
    seen = b""
    async with victim.stdout:
        with trio.CancelScope() as scope:
            async for data in victim.stdout:
                seen += data
                if after in seen:
                    scope.deadline = min(scope.deadline, trio.current_time() + delay)
        victim.kill()
        assert await victim.wait() == -9
        async for data in victim.stdout:
            seen += data
    return [cattrs.structure(json.loads(line), Result) for line in seen.split(b"\n")[1:-1]]


@pytest.mark.parametrize(
    ("seed", "moments"),
    [
        (0, FEW_MOMENTS),
        *(extended_if(seed == 1, seed, MANY_MOMENTS) for seed in range(5)),
    ],
)
async def test_the_store_holds_every_result_that_was_seen(seed, moments, pi, orphanage):
    dice = random.Random(seed)
    store = Store("store.db")
    seen = []
    async with open_scripted_model({"task": "ok"}) as model:
        env = pi.environment(model)
        for after, longest in moments:
            seen += await kill_one(env, after, dice.uniform(0, longest))
            children = await store.children()
            assert [child for child in children if not child.state.is_terminal] == []
            assert {result.id for result in seen} <= {
                c.id for c in children if c.state == "completed"
            }
        await trio.to_thread.run_sync(wait_for_orphans)
    assert [await store.result(result.id) for result in seen] == seen
    assert {result.runtime for result in seen} == {"scripted", "subprocess-rpc"}
    assert any(child.state == "orphaned" for child in children)
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
