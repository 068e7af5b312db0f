from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from nursery_agents.cli.flags import PiFlags
from nursery_agents.testing import ScriptedRunner
from tests.support import fake_command, using


@pytest.fixture
def scripted(monkeypatch):
    """Like `model`, for a test that is not about Pi: `cli` plays the script and starts no Pi.

    The script is a function, or a mapping from each prompt to one reply.
    """

    @asynccontextmanager
    async def scripted(script):
        requests = []

        def record(request):
            requests.append(request)
            return script(request) if callable(script) else script[request.prompt]

        monkeypatch.setattr(PiFlags, "runner", lambda *_: ScriptedRunner(record))
        for name, value in using(fake_command("")).items():  # `batch` checks that there is a Pi.
            monkeypatch.setenv(name, value)
        yield SimpleNamespace(requests=requests)

    return scripted
