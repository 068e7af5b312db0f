"""The probe that serves a scripted model to Claude Code or Codex, and runs `harness_program.py`.

The model needs a process of its own, which no figure counts, in the agents' network namespace.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from nursery_agents.acp import relay
from nursery_agents.testing import Call, open_scripted_model

from .. import work
from ..meters import time_on_a_core, tree

_LOOPBACK_ONLY = Path(__file__).parents[3] / ".ci" / "loopback-only"


class _Script:
    """A script that runs a command, perhaps calls the tool, and answers with what both gave.

    Attributes:
        relays: The CPU seconds of each of our relays, by pid. A relay is the agent's child, so
            only a reading while the relay lives can tell the two apart.
    """

    def __init__(self, has_tool):
        self._has_tool = has_tool
        self.relays = {}

    def __call__(self, request):
        number = request.prompt.split()[1]
        calls = [Call("bash", {"command": work.command(number)})]
        if self._has_tool:
            calls.append(Call("double", {"number": int(number)}))
        if request.turn < len(calls):
            return calls[request.turn]
        self._read_relays()
        return "\n".join(request.tool_results)

    def _read_relays(self):
        for process in tree(os.getpid()):
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[1:4] == ["-I", "-S", relay.__file__]:
                    self.relays[process.pid] = time_on_a_core([process])


async def _round(count, arguments):
    script = _Script(arguments["has_tool"])
    async with open_scripted_model(script) as model:
        order = ["harness_program.tasks", {**arguments, "count": count}]
        done = await trio.run_process(
            [sys.executable, "-m", __package__],
            stdin=json.dumps(order).encode(),
            capture_stdout=True,
            env={**os.environ, **model.env, "TMPDIR": os.environ["TMPDIR"]},
        )
    figures = json.loads(done.stdout)
    if arguments["has_tool"] and not figures["failed"]:
        assert len(script.relays) >= count
    figures["relay"] = sum(script.relays.values())
    figures["agent"] = figures["below_keepers"] - figures["relay"]
    figures["ours"] = figures["cpu"] - figures["agent"]
    return figures


def serve(sizes, **arguments):
    """Return the figures of one program for each of `sizes`, which are numbers of tasks."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("These agents call home, so they run only where there is loopback alone.")
    return [trio.run(_round, count, arguments) for count in sizes]


def serve_offline(**arguments):
    """Run `serve` in a network namespace that has loopback alone.

    bubblewrap ends with the thread that has started it, so one of trio's workers cannot do this.
    """
    command = [_LOOPBACK_ONLY, sys.executable, "-m", __package__]
    order = json.dumps(["harness_model.serve", arguments])
    return json.loads(subprocess.check_output(command, input=order, text=True))
