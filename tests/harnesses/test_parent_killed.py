"""A program is killed while each of its agents is in a command."""

import os
import sys

import trio

from nursery_agents.testing import open_scripted_model
from tests.harnesses.support import ON_EACH, variables_for
from tests.support import alive, bash, open_fifo, read_until, wait_for_orphans

PROGRAM = """
import sys
from nursery_agents import Task, sync
with sync.open_supervisor() as supervisor:
    print(supervisor.run(Task("task", harness=sys.argv[1])).error)
"""


@ON_EACH
async def test_nothing_outlives_a_killed_parent(harness, orphanage, tmp_path):
    command = f"setsid sleep 1000 >/dev/null 2>&1 & echo $$ $! >{tmp_path}/pids; sleep 1000"
    async with open_fifo("pids") as fifo, open_scripted_model({"task": bash(command)}) as model:
        env = {**os.environ, **variables_for(model)}
        parent = await trio.lowlevel.open_process([sys.executable, "-c", PROGRAM, harness], env=env)
        try:
            pids = [*map(int, (await read_until(fifo, "\n")).split())]
            assert all(map(alive, pids))
        finally:
            parent.kill()
            await parent.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
    assert not any(map(alive, pids))
    assert len(model.requests) == 1
