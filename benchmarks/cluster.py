"""Measures what Ray costs: `python -m benchmarks.cluster [ROW ...] [--quick]`.

The cluster is the two nodes that the tests use.
"""

import math
import os
import resource
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import trio

from nursery_agents import State, events, open_supervisor
from nursery_agents.pi.locate import managed_command
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import open_scripted_model
from tests.ray_cluster import DRIVER_ENV, open_cluster
from tests.support import until_state

from .suite import stand_ins

QUICK = "--quick" in sys.argv
CHILDREN = 20 if QUICK else 5000
SMALL = 0.001  # Each child reserves this much of a core, so that two nodes hold all children.
# The processes of each part have these words in their command lines.
PARTS = {"relay": "_ray.relay", "actors": "ray::NodeActor", "workers": "_ray.node_worker"}
PARTS |= {"head": "gcs_server", "raylets": "raylet/raylet"}


def usage(cluster):
    """Return the CPU seconds and the resident bytes of each part."""
    me = psutil.Process()
    cpu = Counter()
    memory = Counter()
    memory["supervisor"] = me.memory_info().rss
    for root in (me, cluster.head.root, cluster.worker.root):
        for process in root.children(recursive=True):
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                for name in [name for name in PARTS if PARTS[name] in line][:1]:
                    cpu[name] += sum(process.cpu_times()[:2])
                    memory[name] += process.memory_info().rss
    return cpu, memory


@contextmanager
def metered(cluster, title, count, unit):
    """Print what each part spent during the block, divided by `count`."""
    cpu, memory = usage(cluster)
    cpu["supervisor"] = time.process_time()  # Read after `usage`, to leave the meter's own CPU out.
    began = time.perf_counter()
    yield
    seconds = time.perf_counter() - began
    own = time.process_time()
    cpu_after, memory_after = usage(cluster)
    cpu_after["supervisor"] = own
    print(f"{title}: {seconds:.1f} s")
    for part in memory_after:
        spent = cpu_after[part] - cpu[part]
        grown = memory_after[part] - memory[part]
        print(
            f"    {part:11}{1000 * spent / count:8.3f} ms of CPU per {unit}, "
            f"{memory_after[part] / 1e6:4.0f} MB ({grown / 1e6:+.0f})",
            flush=True,
        )


async def seconds_each(supervisor, count, limit):
    began = time.perf_counter()
    async with supervisor.map(["task"] * count, limit=limit) as results:
        async for result in results:
            assert result.output == "done", result.error
    return (time.perf_counter() - began) / count


async def overhead(cluster):
    """Time real Pi on the shortest task, here and on Ray. The two warm supervisors take turns."""
    cases = [(SubprocessRunner, 1, 1, 30), (SubprocessRunner, 8, 4, 7), (SdkRunner, 100, 4, 7)]
    async with open_scripted_model(lambda _: "done") as model:
        for kind, count, limit, pairs in [(SubprocessRunner, 1, 1, 1)] if QUICK else cases:
            local = kind(managed_command(), env=model.env)
            async with (
                open_supervisor(runner=local) as here,
                open_supervisor(runner=cluster.runner(local, cpus=0.5)) as there,
            ):
                await seconds_each(here, count, limit)
                first = [await seconds_each(each, 1, 1) for each in (here, there)]
                await seconds_each(there, count, limit)
                rounds = []
                for number in range(pairs):
                    order = (there, here) if number % 2 else (here, there)
                    times = {each: await seconds_each(each, count, limit) for each in order}
                    rounds.append((times[here], times[there]))
                if kind is SdkRunner:
                    with metered(cluster, "where a session's overhead goes", 5 * count, "child"):
                        await seconds_each(there, 5 * count, limit)
            ours, rays = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
            ratios = sorted(b / a - 1 for a, b in rounds)
            low, high = ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
            print(
                f"{kind.__name__}, {limit} at once: {ours:.1f} ms a child here, {rays:.1f} on "
                f"Ray, {statistics.median(ratios):+.1%} (quartiles {low:+.1%}, {high:+.1%}); "
                f"the first took {first[1] - first[0]:.1f} s more",
                flush=True,
            )


def noisy(path):
    """Return the command of a stand-in that sends many events before its answer."""
    command = stand_ins.replaying(path, [], "done")
    recording = path.with_suffix(".jsonl")
    first, *rest = recording.read_text().splitlines(True)
    recording.write_text("".join([first, '{"type":"turn_start"}\n' * CHILDREN, *rest]))
    return command


async def flow(cluster):
    """Measure stand-ins that answer at once, or after many events that cannot be merged."""
    quick = stand_ins.replaying(cluster.folder / "quick", ["done"], "done")
    loud = noisy(cluster.folder / "loud")
    for command, count, title, units, unit in [
        (quick, CHILDREN, f"{CHILDREN:,} children, 100 at once", CHILDREN, "child"),
        (loud, 100, f"100 children of {CHILDREN:,} events", 100 * CHILDREN, "event"),
    ]:
        runner = cluster.runner(SubprocessRunner(command), cpus=1)
        async with open_supervisor(runner=runner, max_concurrency=100) as supervisor:
            await seconds_each(supervisor, 100, 100)  # This brings both nodes into use.
            with metered(cluster, title, units, unit):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(miss_nothing, supervisor.events())
                    await seconds_each(supervisor, count, 100)
                    nursery.cancel_scope.cancel()


async def miss_nothing(stream):
    async with stream:
        async for event in stream:
            assert not isinstance(event, events.Missed), event


async def crowd(cluster):
    """Measure stand-ins that are all alive at once."""
    runner = cluster.runner(SubprocessRunner(["sh", "-c", stand_ins.QUIET]), cpus=SMALL)
    async with open_supervisor(runner=runner, max_concurrency=CHILDREN) as supervisor:
        with metered(cluster, f"starting {CHILDREN:,} that stay", CHILDREN, "child"):
            children = [supervisor.spawn("task") for _ in range(CHILDREN)]
            for child in children:
                await until_state(child, State.RUNNING)
        seconds = 1 if QUICK else 10
        with metered(cluster, "all quiet", seconds, "second"):
            await trio.sleep(seconds)
        with metered(cluster, "cancelling them", CHILDREN, "child"):
            supervisor.shutdown()
            results = [await child.wait() for child in children]
    assert {result.stop_reason for result in results} == {"cancelled"}


def main():
    rows = {"overhead": (overhead, 2), "flow": (flow, 50), "crowd": (crowd, CHILDREN * SMALL / 2)}
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.environ.update(DRIVER_ENV)
    for name in [word for word in sys.argv[1:] if word != "--quick"] or rows:
        row, cpus = rows[name]
        with open_cluster(math.ceil(cpus)) as cluster:
            trio.run(row, cluster)


main()
