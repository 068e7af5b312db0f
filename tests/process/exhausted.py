"""An application that runs out of a resource: `exhausted.py CASE JSON`. It prints JSON."""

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
read -r _; echo '{"type":"agent_start"}'; flock -s lock true
echo '{"type":"message_end","message":{"role":"assistant","content":"ok"}}'
echo '{"type":"agent_settled"}'; cat
"""


def stand_in():
    return runners.SubprocessRunner(["sh", "-c", ANSWER])


async def many_children(count, limit, command=None, env=None):
    """Run more children at once than `limit` descriptors could serve.

    A file lock keeps every child from ending until some child has had to wait.
    """
    lock = os.open("lock", os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_EX)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    runner = runners.SdkRunner(command, env=env) if command else stand_in()
    async with open_supervisor(
        runner=runner, max_concurrency=count, store="store.db"
    ) as supervisor:
        stream = supervisor.events()
        early = supervisor.events()
        children = [
            supervisor.spawn(Task("task", context=Persistent(f"s{n}")) if n % 3 == 0 else "task")
            for n in range(count)
        ]
        async with early:
            while (await anext(early)).type != "diagnostic":
                pass
        fcntl.flock(lock, fcntl.LOCK_UN)
    return {
        "endings": Counter(c.result.error or c.result.store_error or "ok" for c in children),
        "diagnostics": sorted({event.text async for event in stream if event.type == "diagnostic"}),
    }


async def many_parents(count, limit, command, env):
    """Have parents take all descriptors, and then wait for subagents that need some."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    runner = runners.SdkRunner(command, env=env)
    async with open_supervisor(runner=runner, max_concurrency=count) as supervisor:
        children = [supervisor.spawn(Task("root", delegate=True)) for _ in range(count)]
    return Counter(c.result.error or c.result.output.split()[-1] for c in children)


async def few_descriptors(command=None, env=None):
    """Take all descriptors but a few and run a child, leaving one more descriptor each time."""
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
    """Run children while this process, and later the keeper server, can start no process."""
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    results = []
    async with open_supervisor(runner=stand_in()) as supervisor:
        resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
        results.append(await supervisor.run("task"))
        resource.setrlimit(resource.RLIMIT_NPROC, limits)
        results.append(await supervisor.run("task"))
        [server] = psutil.Process().children()
        for soft in (1, limits[0]):
            resource.prlimit(server.pid, resource.RLIMIT_NPROC, (soft, limits[1]))
            results.append(await supervisor.run("task"))
    return [result.error for result in results]


print(json.dumps(trio.run(lambda: globals()[sys.argv[1]](**json.loads(sys.argv[2])))))
