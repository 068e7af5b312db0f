"""Measures containment per child: `python benchmarks/keepers.py [CHILDREN]`. Linux only.

All children are alive at once, and are then cancelled. Each is a shell that accepts its prompt
and waits. CPU is that of every process below this one, less that of the same shells started
with `subprocess`, so it covers the keeper server's start and each keeper from fork to exit.
"""

import resource
import statistics
import subprocess
import sys
import time

import psutil
import trio

from nursery_agents import State, events, open_supervisor
from nursery_agents.runners import Graces, SubprocessRunner

ROUNDS = 5
ACCEPT = """read -r _; echo '{"type":"agent_start"}'; """
CASES = {
    "exits when stdin closes": (
        ACCEPT + """read -r line; echo '{"type":"agent_settled"}'; while read -r _; do :; done""",
        Graces(abort=60, exit=60),
    ),
    "needs SIGTERM": (ACCEPT + "exec sleep 600", Graces(abort=0, exit=0, terminate=60)),
}


def cpu(who):
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def plain_cpu(script, count):
    before = cpu(resource.RUSAGE_CHILDREN)
    for _ in range(count):
        argv = ["sh", "-c", script.replace("sleep 600", "sleep 0")]
        subprocess.run(argv, input=b'{"id":"1"}\n', stdout=subprocess.DEVNULL, check=True)
    return cpu(resource.RUSAGE_CHILDREN) - before


async def supervised(script, graces, count):
    """Return the PSS of the keepers and their server, and the seconds that cancelling took."""
    runner = SubprocessRunner(["sh", "-c", script], graces=graces)
    async with open_supervisor(runner=runner, max_concurrency=count) as supervisor:
        children = [supervisor.spawn("task") for _ in range(count)]
        for child in children:
            async with child.events() as stream:
                async for event in stream:
                    if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                        break
        [server] = psutil.Process().children()
        keepers = server.children()
        assert len(keepers) == count, {child.result.error for child in children if child.result}
        pss = sum(process.memory_full_info().pss for process in [server, *keepers])
        began = time.perf_counter()
        supervisor.shutdown()
    seconds = time.perf_counter() - began
    assert {(child.state, child.result.survivors) for child in children} == {("cancelled", ())}
    assert not psutil.Process().children()
    return pss, seconds


def measure(script, graces, count):
    before = cpu(resource.RUSAGE_CHILDREN)
    pss, seconds = trio.run(supervised, script, graces, count)
    extra = cpu(resource.RUSAGE_CHILDREN) - before - plain_cpu(script, count)
    return pss / count / 1e6, extra / count * 1e3, seconds


def main(count=500):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"{count} children, median of {ROUNDS} rounds\n")
    print("| Child | PSS per child | CPU per child | Cancelling all |\n|---|---|---|---|")
    for name, (script, graces) in CASES.items():
        rounds = [measure(script, graces, count) for _ in range(ROUNDS)]
        pss, milliseconds, seconds = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {pss:.2f} MB | {milliseconds:.1f} ms | {seconds:.2f} s |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
