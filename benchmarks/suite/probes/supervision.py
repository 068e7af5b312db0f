"""The probes of orphans, budgets and tool calls, on the real Pi with the library's own model."""

import os
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median

import psutil
import trio

from nursery_agents import Budget, Task, open_supervisor, runners
from nursery_agents.testing import Call, Reply, open_scripted_model

from ..meters import stopwatch

_IGNORE_SIGTERM = """setsid sh -c 'trap "" TERM; echo ready; exec sleep 600' & wait"""
_PROGRAM = """
import sys, trio
from nursery_agents import open_supervisor
from nursery_agents.runners import SubprocessRunner

async def report(stream):
    async for event in stream:
        if getattr(event, "preview", "").startswith("ready"):
            return print("ready", flush=True)

async def main(count):
    options = {"runner": SubprocessRunner(sys.argv[2:]), "max_concurrency": count}
    async with open_supervisor(**options) as supervisor, trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(report, supervisor.spawn("task").events())

trio.run(main, int(sys.argv[1]))
"""
_TURNS_EACH = 5
_CALL_SECONDS = (0, 0.4)


def _kill_a_program(command, env, count):
    argv = [sys.executable, "-c", _PROGRAM, str(count), *command]
    with subprocess.Popen(argv, env={**os.environ, **env}, stdout=subprocess.PIPE) as program:
        assert [program.stdout.readline() for _ in range(count)] == [b"ready\n"] * count
        tree = psutil.Process(program.pid).children(recursive=True)
        assert [process.name() for process in tree].count("sleep") == count
        with stopwatch() as figures:
            program.kill()
            program.wait()
    assert not any(process.is_running() for process in tree)
    return figures | {"processes": len(tree)}


def orphans(command, count):
    """Return how many descendants a killed program had, and the seconds until none was left."""

    async def main():
        script = {"task": Call("bash", {"command": _IGNORE_SIGTERM})}
        async with open_scripted_model(script) as model:
            return await trio.to_thread.run_sync(_kill_a_program, command, model.env, count)

    return trio.run(main)


async def _model_calls(client, command, count, task_budget, supervisor_budget):
    """Count each child's calls at the model, where a provider would bill them."""
    calls = Counter()

    def script(request):
        calls[request.prompt] += 1
        return Reply("Next.", calls=[Call("ls")], delay=random.uniform(*_CALL_SECONDS))

    async with open_scripted_model(script) as model:
        runner = getattr(runners, client)(command, env=model.env)
        options = {"max_concurrency": count, "budget": supervisor_budget}
        async with open_supervisor(runner=runner, **options) as supervisor:
            tasks = (Task(f"task {n}", tools=["ls"], budget=task_budget) for n in range(count))
            children = [supervisor.spawn(task) for task in tasks]
    assert {child.result.stop_reason for child in children} == {"budget_exceeded"}
    return calls


def overshoot(client, command, count):
    """Run agents that call a tool for ever, and return the calls past each kind of budget."""
    total = _TURNS_EACH * count
    own = trio.run(_model_calls, client, command, count, Budget(turns=_TURNS_EACH), None)
    shared = trio.run(_model_calls, client, command, count, None, Budget(turns=total))
    return {"task": max(own.values()) - _TURNS_EACH, "supervisor": shared.total() - total}


async def ping() -> str:
    return "pong"


def turns(command, turns):
    """Return the median seconds from one model request to the next, by the tool that is called.

    One agent calls the three tools by turns, so that a change in speed reaches them all.
    """
    calls = [Call("ls"), Call("ping"), Call("subagent", {"task": "leaf"})] * turns
    times = []

    def script(request):
        if request.prompt == "leaf":
            return "done"
        times.append(time.perf_counter())
        return calls[request.turn] if request.turn < len(calls) else "done"

    async def main():
        async with (
            open_scripted_model(script) as model,
            open_supervisor(runner=runners.SdkRunner(command, env=model.env)) as supervisor,
        ):
            child = supervisor.spawn(Task("root", tools=["ls", ping], delegate=True))
        assert [each.state for each in child.tool_calls.values()] == ["done"] * len(calls)

    trio.run(main)
    seconds = defaultdict(list)
    for call, (earlier, later) in zip(calls, pairwise(times), strict=True):
        seconds[call.name].append(later - earlier)
    return {name: median(each) for name, each in seconds.items()}
