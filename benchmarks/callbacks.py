"""Measures what a callback adds to a turn on real Pi: `python benchmarks/callbacks.py`.

One agent makes many quick calls in a row, timed at the scripted model from request to request.
"""

import statistics
import time
from itertools import pairwise

import trio

from nursery_agents import Task, open_supervisor
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, open_scripted_model

TURNS = 30
ROUNDS = 3


async def allow(request):
    return True


async def ping() -> str:
    return "pong"


CASES = {
    "Pi's own ls": (Call("ls"), {"tools": ["ls"]}),
    "the same, approved": (Call("ls"), {"tools": ["ls"], "approve": allow}),
    "a Python tool": (Call("ping"), {"tools": [ping]}),
    "a subagent that answers at once": (Call("subagent", {"task": "leaf"}), {"delegate": True}),
}


async def turn_seconds(kind, call, fields):
    times = []

    def script(request):
        if request.prompt == "leaf":
            return "done"
        times.append(time.perf_counter())
        return call if request.turn < TURNS else "done"

    async with (
        open_scripted_model(script) as model,
        open_supervisor(runner=kind(env=model.env)) as supervisor,
    ):
        child = supervisor.spawn(Task("root", **fields))
    assert [each.state for each in child.tool_calls.values()] == ["done"] * TURNS
    return statistics.median(later - earlier for earlier, later in pairwise(times))


async def main():
    for kind in (SubprocessRunner, SdkRunner):
        for name, case in CASES.items():
            seconds = statistics.median([await turn_seconds(kind, *case) for _ in range(ROUNDS)])
            print(f"{kind.__name__:17} {name:32} {seconds * 1000:7.1f} ms", flush=True)


if __name__ == "__main__":
    trio.run(main)
