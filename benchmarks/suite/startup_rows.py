"""The rows on start-up: the CPU of a whole process, against a process that only imports trio.

Every module has its bytecode, as after an installation. `status` shows a store of 20 children. The
processes take turns, and each figure is the median of the rounds.
"""

import sys
from pathlib import Path
from statistics import median

from nursery_agents import open_supervisor
from nursery_agents.testing import ScriptedRunner

from .table import Row, number

_BASELINE = "import trio"
_CHILDREN = 20


async def _fill_store(store):
    runner = ScriptedRunner(lambda request: f"did {request.prompt}")
    async with open_supervisor(runner=runner, store=store) as supervisor:
        for index in range(_CHILDREN):
            supervisor.spawn(f"task {index}")


async def startup(lab):
    store = lab.folder / "startup.db"
    await _fill_store(store)
    program = str(Path(sys.executable).with_name("nursery-agents"))
    commands = {
        "nursery-agents --version": [program, "--version"],
        "nursery-agents status": [program, "status", "--store", str(store)],
    }
    for code in ("from nursery_agents import open_supervisor", _BASELINE):
        commands[code] = [sys.executable, "-c", code]
    rounds = await lab.probe("processes.cpu_seconds", commands=commands, rounds=lab.size(11, 1))
    milliseconds = {name: 1000 * median(seconds) for name, seconds in rounds.items()}
    baseline = milliseconds.pop(_BASELINE)
    other = f"`{_BASELINE}` {number(baseline)} ms"
    for name, ours in milliseconds.items():
        yield Row(f"CPU of `{name}`", f"{number(ours)} ms", other, ours / baseline)
