"""The probes of this library at sizes at which no peer is measured."""

import os
import re
import time
from pathlib import Path

import psutil
import trio

from nursery_agents import State, events, open_supervisor
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import ScriptedRunner

from ..meters import cpu_with_reaped, pss, stopwatch, time_on_a_core, tree
from ..stand_ins import QUIET


def long_line(command, size):
    """Time one long message from the prompt to its event, which leaves the start-up out."""

    async def main():
        async with (
            open_supervisor(runner=SubprocessRunner(command)) as supervisor,
            supervisor.spawn("task") as child,
            child.events() as stream,
        ):
            async for event in stream:
                if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                    began = event.at
                elif isinstance(event, events.MessageEnded):
                    seconds = time.time() - began
            assert (await child.wait()).check().output == "x" * size
        return {"seconds": seconds}

    return trio.run(main)


async def _until_running(child):
    async with child.events() as stream:
        async for event in stream:
            if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                return
    raise AssertionError(child.result.error)


def crowd(count, quiet_seconds):
    """Keep quiet stand-ins alive, and then cancel them all. Each figure is that of all together."""

    async def main():
        # This is the resident size, because PSS would fall as the keepers come to share pages.
        before = psutil.Process().memory_info().rss
        runner = SubprocessRunner(["sh", "-c", QUIET])
        async with open_supervisor(runner=runner, max_concurrency=count) as supervisor:
            children = [supervisor.spawn("wait") for _ in range(count)]
            for child in children:
                await _until_running(child)
            figures = {"own_bytes": psutil.Process().memory_info().rss - before}
            _, *below = tree(os.getpid())
            figures["keeper_bytes"] = pss(each for each in below if each.name() != "sh")

            others_before = time_on_a_core(below)
            own = time.process_time()
            await trio.sleep(quiet_seconds)
            own = time.process_time() - own
            others = time_on_a_core(below)
            figures["idle_share"] = (own + others - others_before) / quiet_seconds

            cpu_so_far = time.process_time() + others
            began = time.perf_counter()
            supervisor.shutdown()
        figures["cancel_seconds"] = time.perf_counter() - began
        figures["cancel_cpu"] = cpu_with_reaped() - cpu_so_far
        assert {(child.state, child.result.survivors) for child in children} == {("cancelled", ())}
        assert not psutil.Process().children()
        return figures

    with stopwatch() as whole:
        figures = trio.run(main)
    return figures | whole


def fan_out(count, store=None):
    """Time the supervisor alone, with scripted children that answer at once, 64 at a time."""

    async def main():
        runner = ScriptedRunner(lambda request: f"did {request.prompt}")
        done = 0
        async with (
            open_supervisor(runner=runner, max_concurrency=64, store=store) as supervisor,
            supervisor.map(f"task {number}" for number in range(count)) as results,
        ):
            async for result in results:
                assert result.value == f"did {result.task.prompt}"
                assert result.stored == (store is not None)
                done += 1
        assert done == count

    with stopwatch() as figures:
        trio.run(main)
    # `ru_maxrss` would include the process that started this one.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return figures | {"peak": int(peak[1]) * 1024}
