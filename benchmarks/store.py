"""Measures what a store costs: `python benchmarks/store.py [CHILDREN]`.

The children are scripted and answer at once, so nothing but the supervisor and its store is timed.
The detached child is a real Pi whose model hangs. The store is in the temporary directory. Each
figure is the median of the rounds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil
import trio

from nursery_agents import Persistent, Task, open_supervisor
from nursery_agents.store import Store
from nursery_agents.testing import Reply, ScriptedRunner, open_scripted_model

ROUNDS = 3
ANSWER = "word " * 200


async def fan_out(count, store):
    """Return the seconds in all, and the median from a child's end to its caller's result."""
    runner = ScriptedRunner(lambda _: ANSWER)
    waits = []
    began = time.perf_counter()
    async with (
        open_supervisor(max_concurrency=64, runner=runner, store=store) as supervisor,
        supervisor.map(f"task {n}" for n in range(count)) as results,
    ):
        async for result in results:
            waits.append(time.time() - result.transitions[-1].at)
            assert (result.value, result.stored) == (ANSWER, store is not None)
    return time.perf_counter() - began, statistics.median(waits)


async def detached_supervisor(store, folder):
    """Return the PSS and CPU seconds of a detached child's supervisor, at the first delta."""
    task = Task("Hang", context=Persistent("hang", folder), on_shutdown="detach")
    async with (
        open_scripted_model({"Hang": Reply("word", end="hang")}) as model,
        open_supervisor(runner=model.runner(), store=store) as supervisor,
    ):
        child = supervisor.spawn(task)
        async with child.events() as events:
            async for event in events:
                if event.type == "text_delta":
                    break
        process = psutil.Process((await Store(store).status(child.id)).supervisor_pid)
        cost = process.memory_full_info().pss, sum(process.cpu_times()[:2])
        child.cancel()
        assert (await child.wait()).state == "cancelled"
    return cost


def time_status(store, *flags):
    began = time.perf_counter()
    argv = [sys.executable, "-m", "nursery_agents", "status", "--store", store, *flags]
    subprocess.run(argv, capture_output=True, check=True)
    return time.perf_counter() - began


def measure(count):
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store.db")
        bare, _ = trio.run(fan_out, count, None)
        stored, wait = trio.run(fan_out, count, store)
        memory, cpu = trio.run(detached_supervisor, os.path.join(folder, "detached.db"), folder)
        return {
            "children a second, without a store": count / bare,
            "children a second, with one": count / stored,
            "ms from a child's end to its result": wait * 1000,
            "KB a child": os.path.getsize(store) / count / 1000,
            "seconds for `status`": time_status(store),
            "seconds for `status --json`": time_status(store, "--json"),
            "MB for a detached child's supervisor": memory / 1e6,
            "CPU seconds to start that supervisor": cpu,
        }


if __name__ == "__main__":
    rounds = [measure(int(sys.argv[1]) if sys.argv[1:] else 10_000) for _ in range(ROUNDS)]
    for name in rounds[0]:
        print(f"{statistics.median(each[name] for each in rounds):10.2f}  {name}")
