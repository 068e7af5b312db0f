import os
import subprocess

import trio

from nursery_agents.process.table import read_table


async def test_callers_that_wait_together_share_a_scan():
    tables = []

    async def read():
        tables.append(await read_table())

    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(read)
    assert len(tables) == 100
    assert len(set(map(id, tables))) <= 2


async def test_a_table_is_never_older_than_the_call():
    before = await read_table()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:  # noqa: ASYNC220
        after = await read_table()
    assert process.pid not in before.by_pid
    assert after.by_pid[process.pid] in after.offspring[os.getpid()] & after.living
