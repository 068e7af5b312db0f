import json
import shlex
import socket

import pytest

from nursery_agents._values.context import cache_folder
from nursery_agents.acp.locate import command_variable, managed_command
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.runners._acp.agent import AcpAgent
from tests.harnesses.published_schema import check_sent
from tests.harnesses.support import STAND_IN, STAND_IN_COMMAND
from tests.support import PINNED, real_pi, using


@pytest.fixture(autouse=True)
def stand_in(temp_root, monkeypatch):
    monkeypatch.setenv(command_variable(STAND_IN), shlex.join(STAND_IN_COMMAND))
    for name, value in using(real_pi(PINNED).command).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def real_agents(request, stand_in, tmp_path_factory, monkeypatch):
    """Let a test with the mark `REAL_AGENT` start the installed agents, with an empty home."""
    if not request.node.get_closest_marker("real_agent"):
        return
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "these agents call home, so run this under .ci/loopback-only"
    for harness, profile in PROFILES.items():
        command = managed_command(profile.package)
        assert command, f"{harness} is not installed; `make test-all` installs it"
        monkeypatch.setenv(command_variable(harness), shlex.join(command))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder().parent))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """Collect each message that this process sends to an agent, and hold it to the schema."""
    messages = []
    send = AcpAgent._send

    def keep_and_send(self, line):
        messages.append(json.loads(line))
        send(self, line)

    monkeypatch.setattr(AcpAgent, "_send", keep_and_send)
    yield messages
    for message in messages:
        check_sent(message)
