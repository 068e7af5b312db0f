import subprocess
from functools import partial

import attrs

from nursery_agents.testing import Call, ScriptedRunner


class RunnerWithShell(ScriptedRunner):
    """A scripted runner that keeps its requests, and really runs each call of `bash`."""

    def __init__(self, script, requests, slow_to_start=()):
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
