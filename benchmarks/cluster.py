"""What Ray costs, on the tests' two nodes: `python -m benchmarks.cluster [ROW ...] [--quick]`."""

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

from .suite import stand_ins

QUICK = "--quick" in sys.argv
CHILDREN = 20 if QUICK else 5000
SMALL = 0.001  # Of a core, so that two nodes hold them all.
PARTS = {"relay": "_ray.relay", "gates": "ray::Gate", "outposts": "_ray.outpost"}
PARTS |= {"head": "gcs_server", "raylets": "raylet/raylet"}


def usage(cluster):
    """CPU seconds and resident bytes, by part."""
    me, cpu, memory = psutil.Process(), Counter(), Counter()
    roots = (me, cluster.head.root, cluster.worker.root)
    for process in (me, *(each for root in roots for each in root.children(recursive=True))):
        with suppress(psutil.Error):
            line = " ".join(process.cmdline())
            names = ["supervisor"] if process == me else [n for n in PARTS if PARTS[n] in line]
            for name in names[:1]:
                cpu[name] += sum(process.cpu_times()[:2])
                memory[name] += process.memory_info().rss
    return cpu, memory


@contextmanager
def metered(cluster, title, count, unit):
    (cpu, memory), began = usage(cluster), time.perf_counter()
    yield
    seconds, (cpu_after, memory_after) = time.perf_counter() - began, usage(cluster)
    print(f"{title}: {seconds:.1f} s")
    for part in cpu_after:
        spent, grown = cpu_after[part] - cpu[part], memory_after[part] - memory[part]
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
    """Real Pi, with the shortest task there is. Both supervisors are warm, and take turns."""
    cases = [(SubprocessRunner, 6, 1), (SubprocessRunner, 12, 4), (SdkRunner, 200, 4)]
    async with open_scripted_model(lambda _: "done") as model:
        for kind, count, limit in [(SubprocessRunner, 1, 1)] if QUICK else cases:
            local = kind(managed_command(), env=model.env)
            async with (
                open_supervisor(runner=local) as here,
                open_supervisor(runner=cluster.runner(local, cpus=0.5)) as there,
            ):
                await seconds_each(here, 1, 1)
                first = [await seconds_each(each, 1, 1) for each in (here, there)]
                rounds = [
                    [await seconds_each(each, count, limit) for each in (here, there)]
                    for _ in range(2 if QUICK else 8)
                ][1:]
            ours, rays = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
            ratios = sorted(b / a - 1 for a, b in rounds)
            print(
                f"{kind.__name__}, {limit} at once: {ours:.1f} ms a child here, {rays:.1f} on "
                f"Ray, {statistics.median(ratios):+.1%} ({ratios[0]:+.1%} to {ratios[-1]:+.1%}); "
                f"the first took {first[1] - first[0]:.1f} s more",
                flush=True,
            )


def noisy(path):
    command = stand_ins.replaying(path, [], "done")
    first, *rest = (recording := path.with_suffix(".jsonl")).read_text().splitlines(True)
    recording.write_text("".join([first, '{"type":"turn_start"}\n' * CHILDREN, *rest]))
    return command


async def flow(cluster):
    """Stand-ins that answer at once, or after many events that cannot be merged."""
    quick = stand_ins.replaying(cluster.folder / "quick", ["done"], "done")
    loud = noisy(cluster.folder / "loud")
    for command, count, title, units, unit in [
        (quick, CHILDREN, f"{CHILDREN:,} children, 100 at once", CHILDREN, "child"),
        (loud, 100, f"100 children of {CHILDREN:,} events", 100 * CHILDREN, "event"),
    ]:
        runner = cluster.runner(SubprocessRunner(command), cpus=1)
        async with open_supervisor(runner=runner, max_concurrency=100) as supervisor:
            await seconds_each(supervisor, 100, 100)  # So that both nodes are in use.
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
    """Stand-ins that are all alive at once."""
    runner = cluster.runner(SubprocessRunner(["sh", "-c", stand_ins.QUIET]), cpus=SMALL)
    async with open_supervisor(runner=runner, max_concurrency=CHILDREN) as supervisor:
        children, step = [], CHILDREN // 5
        while len(children) < CHILDREN:
            with metered(cluster, f"up to {len(children) + step:,}", step, "child"):
                children += (more := [supervisor.spawn("task") for _ in range(step)])
                for child in more:
                    await until_running(child)
        with metered(cluster, "all quiet", seconds := 1 if QUICK else 10, "second"):
            await trio.sleep(seconds)
        print(Counter(child.state.value for child in children))
        with metered(cluster, "cancelling them", CHILDREN, "child"):
            supervisor.shutdown()
            results = [await child.wait() for child in children]
    assert {result.stop_reason for result in results} == {"cancelled"}


async def until_running(child):
    async with child.events() as stream:
        async for event in stream:
            if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                return
    raise AssertionError(child.result.error)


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
