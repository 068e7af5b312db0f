import subprocess
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import attrs
import pytest

from nursery_agents.cli.flags import PiFlags
from nursery_agents.testing import Call, ScriptedRunner
from tests.support import fake_command, using


class RunnerWithShell(ScriptedRunner):
    """A scripted runner that keeps its requests, and really runs each call of `bash`."""

    def __init__(self, script, requests, slow_to_start):
        super().__init__()
        self.script = script
        self.requests = requests
        self.slow_to_start = slow_to_start

    def open(self, launch):
        delay = 60 if launch.task.prompt in self.slow_to_start else 0
        return ScriptedRunner(partial(self.reply, launch.task.cwd), start_delay=delay).open(launch)

    def reply(self, cwd, request):
        self.requests.append(request)
        step = self.script(request) if callable(self.script) else self.script[request.prompt]
        if isinstance(step, Call) and step.name == "bash":
            output = subprocess.check_output(step.arguments["command"], shell=True, cwd=cwd)
            return attrs.evolve(step, output=output.decode() or "(no output)")
        return step


@pytest.fixture
def scripted(monkeypatch):
    """Like `model`, for a test that is not about Pi: `cli` plays the script and starts no Pi.

    The script is a function, or a mapping from each prompt to one reply. A child whose prompt is
    in `slow_to_start` stays in its start for a minute.
    """

    @asynccontextmanager
    async def scripted(script, slow_to_start=()):
        requests = []
        runner = RunnerWithShell(script, requests, slow_to_start)
        monkeypatch.setattr(PiFlags, "runner", lambda *_: runner)
        for name, value in using(fake_command("")).items():  # `batch` checks that there is a Pi.
            monkeypatch.setenv(name, value)
        yield SimpleNamespace(requests=requests)

    return scripted
