"""The probe of Ray, on the two nodes that the tests use."""

import os
import time
from contextlib import suppress

import psutil
import trio

from nursery_agents import open_supervisor, runners
from nursery_agents.testing import open_scripted_model
from tests.ray_cluster import DRIVER_ENV, open_cluster

from ..meters import time_on_a_core, tree


async def _seconds_each(supervisor, count, limit):
    began = time.perf_counter()
    async with supervisor.map(["task"] * count, limit=limit) as results:
        async for result in results:
            assert result.output == "done", result.error
    return (time.perf_counter() - began) / count


def _relay():
    found = []
    for process in tree(os.getpid()):
        with suppress(psutil.NoSuchProcess):
            if "_ray.relay" in " ".join(process.cmdline()):
                found.append(process)
    [relay] = found
    return relay


async def _compare(cluster, client, command, count, limit, rounds):
    async with open_scripted_model(lambda _: "done") as model:
        local = getattr(runners, client)(command, env=model.env)
        async with (
            open_supervisor(runner=local) as here,
            open_supervisor(runner=cluster.runner(local, cpus=0.5)) as there,
        ):
            for supervisor in (here, there):
                await _seconds_each(supervisor, count, limit)
            relay = _relay()
            before = time_on_a_core([relay])
            pairs = []
            for number in range(rounds):
                order = (there, here) if number % 2 else (here, there)
                seconds = {each: await _seconds_each(each, count, limit) for each in order}
                pairs.append((seconds[here], seconds[there]))
            relay_cpu = (time_on_a_core([relay]) - before) / (count * rounds)
    return {"pairs": pairs, "relay_cpu": relay_cpu}


def overhead(command, cases):
    """Time the real Pi here and on Ray, for each runner. The two warm supervisors take turns."""
    os.environ.update(DRIVER_ENV)
    with open_cluster() as cluster:
        return {
            client: trio.run(_compare, cluster, client, command, *sizes)
            for client, sizes in cases.items()
        }
