"""Measures how long agents outlive a killed parent: `python benchmarks/orphans.py [CHILDREN]`.

Each child is the real Pi, in a bash call that has started a `setsid` command which ignores SIGTERM.
This process adopts all orphans, so the clock stops when it has reaped the last orphan. Linux only.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import trio

from nursery_agents.process.keepers.system import become_subreaper
from nursery_agents.testing import Call, open_scripted_model

ROUNDS = 5
COMMAND = """setsid sh -c 'trap "" TERM; echo ready; exec sleep 30' & wait"""
PARENT = """
import sys, trio
from nursery_agents import open_supervisor

async def report(stream):
    async for event in stream:
        if getattr(event, "preview", "").startswith("ready"):
            return print("ready", flush=True)

async def main(count):
    async with open_supervisor(max_concurrency=count) as supervisor, trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(report, supervisor.spawn("task").events())

trio.run(main, int(sys.argv[1]))
"""


def kill_a_parent(env, count):
    """Return how many descendants the parent had, and the seconds until none was left."""
    argv = [sys.executable, "-c", PARENT, str(count)]
    with subprocess.Popen(argv, env={**os.environ, **env}, stdout=subprocess.PIPE) as parent:
        assert [parent.stdout.readline() for _ in range(count)] == [b"ready\n"] * count
        tree = psutil.Process(parent.pid).children(recursive=True)
        assert [process.name() for process in tree].count("sleep") == count
        began = time.perf_counter()
        parent.send_signal(signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    seconds = time.perf_counter() - began
    assert not any(process.is_running() for process in tree)
    return len(tree), seconds


async def main(count=8):
    assert become_subreaper()
    async with open_scripted_model({"task": Call("bash", {"command": COMMAND})}) as model:
        for _ in range(ROUNDS):
            processes, seconds = await trio.to_thread.run_sync(kill_a_parent, model.env, count)
            print(f"{count} children, {processes} processes: all gone after {seconds:.2f} s")


if __name__ == "__main__":
    trio.run(main, *map(int, sys.argv[1:]))
