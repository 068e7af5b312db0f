"""The probes that run one program under trio, `aio` and `sync`. Only this process's CPU counts."""

import asyncio
import time

import trio

import nursery_agents
from nursery_agents import aio, sync
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import ScriptedRunner

from .. import work

_AT_ONCE = 64


def _cpu_of(front, run_async, run_blocking):
    """Return the CPU seconds of the program, after a first run has imported what it needs."""

    def run(is_warm_up):
        if front == "sync":
            run_blocking(is_warm_up)
        elif front == "aio":
            asyncio.run(run_async(aio, is_warm_up))
        else:
            trio.run(run_async, nursery_agents, is_warm_up)

    run(is_warm_up=True)
    began = time.process_time()
    run(is_warm_up=False)
    return {"cpu": time.process_time() - began}


def children(front, count):
    """Run scripted children that answer at once, by a map of a generator."""
    options = {"runner": ScriptedRunner({"task": "done"}), "max_concurrency": _AT_ONCE}

    def tasks(is_warm_up):
        return ("task" for _ in range(10 if is_warm_up else count))

    async def run_async(module, is_warm_up):
        async with (
            module.open_supervisor(**options) as supervisor,
            supervisor.map(tasks(is_warm_up)) as results,
        ):
            answers = [result.value async for result in results]
        assert is_warm_up or answers == ["done"] * count

    def run_blocking(is_warm_up):
        with (
            sync.open_supervisor(**options) as supervisor,
            supervisor.map(tasks(is_warm_up)) as results,
        ):
            answers = [result.value for result in results]
        assert is_warm_up or answers == ["done"] * count

    return _cpu_of(front, run_async, run_blocking)


def deltas(front, command, prompt):
    """Read all deltas of one answer."""
    answer = "".join(work.pieces(prompt))

    async def run_async(module, _):
        async with (
            module.open_supervisor(runner=SubprocessRunner(command)) as supervisor,
            supervisor.spawn(prompt).events() as stream,
        ):
            texts = [event.text async for event in stream if event.type == "text_delta"]
        assert "".join(texts) == answer

    def run_blocking(_):
        with (
            sync.open_supervisor(runner=SubprocessRunner(command)) as supervisor,
            supervisor.spawn(prompt).events() as stream,
        ):
            texts = [event.text for event in stream if event.type == "text_delta"]
        assert "".join(texts) == answer

    return _cpu_of(front, run_async, run_blocking)
