"""A host application that runs out of something: `exhausted.py CASE JSON`. It prints JSON."""

import fcntl
import json
import os
import resource
import sys
from collections import Counter
from contextlib import suppress

import psutil
import trio

from nursery_agents import Persistent, Task, open_supervisor, runners

ANSWER = """
read -r _; echo '{"type":"agent_start"}'; flock -s gate true
echo '{"type":"message_end","message":{"role":"assistant","content":"ok"}}'
echo '{"type":"agent_settled"}'; cat
"""


def stand_in():
    return runners.SubprocessRunner(["sh", "-c", ANSWER])


async def crowd(count, command=None, env=None):
    """More children at once than 256 descriptors could serve. None ends before one has to wait."""
    gate = os.open("gate", os.O_CREAT)
    fcntl.flock(gate, fcntl.LOCK_EX)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    runner = runners.SdkRunner(command, env=env) if command else stand_in()
    async with open_supervisor(
        runner=runner, max_concurrency=count, store="store.db"
    ) as supervisor:
        stream, early = supervisor.events(), supervisor.events()
        children = [
            supervisor.spawn(Task("task", context=Persistent(f"s{n}")) if n % 3 == 0 else "task")
            for n in range(count)
        ]
        async with early:
            while (await anext(early)).type != "diagnostic":
                pass
        fcntl.flock(gate, fcntl.LOCK_UN)
    return {
        "endings": Counter(c.result.error or c.result.store_error or "ok" for c in children),
        "remarks": sorted({event.text async for event in stream if event.type == "diagnostic"}),
    }


async def forest(count, command, env):
    """Parents take all descriptors, and then wait for subagents that need some."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    runner = runners.SdkRunner(command, env=env)
    async with open_supervisor(runner=runner, max_concurrency=count) as supervisor:
        children = [supervisor.spawn(Task("root", delegate=True)) for _ in range(count)]
    return Counter(c.result.error or c.result.output.split()[-1] for c in children)


async def hoard(command=None, env=None):
    """The application takes all descriptors but a few, and one fewer each time."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    runner = runners.SdkRunner(command, env=env) if command else stand_in()
    errors = []
    for spare in [*range(12), 100]:
        async with open_supervisor(runner=runner) as supervisor:
            taken = []
            with suppress(OSError):
                while True:
                    taken.append(os.dup(0))
            for _ in range(spare):
                os.close(taken.pop())
            errors.append((await supervisor.run("$ true")).error)
            for fd in taken:
                os.close(fd)
    return errors


async def no_pids():
    """First this process can have no thread or child, then the warden no keeper."""
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    results = []
    async with open_supervisor(runner=stand_in()) as supervisor:
        resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
        results.append(await supervisor.run("task"))
        resource.setrlimit(resource.RLIMIT_NPROC, limits)
        results.append(await supervisor.run("task"))
        [warden] = psutil.Process().children()
        for soft in (1, limits[0]):
            resource.prlimit(warden.pid, resource.RLIMIT_NPROC, (soft, limits[1]))
            results.append(await supervisor.run("task"))
    return [result.error for result in results]


print(json.dumps(trio.run(lambda: globals()[sys.argv[1]](**json.loads(sys.argv[2])))))
