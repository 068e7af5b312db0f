from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from nursery_agents.cli.runner_flags import PiFlags
from tests.shell_runner import RunnerWithShell
from tests.support import fake_command, using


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
