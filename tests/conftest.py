import ctypes
import functools
import os
import signal
import tempfile
from contextlib import asynccontextmanager

import hypothesis
import psutil
import pytest
import trio.testing

from nursery_agents._secrets.detection import find_secrets
from nursery_agents.acp.locate import command_variable
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.process import keeper_servers
from nursery_agents.process.sandbox import Bubblewrap
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import open_scripted_model
from tests import macos, ray_cluster
from tests.support import PINNED, git, real_pi, using

PR_SET_CHILD_SUBREAPER = 36

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# A shell has its background jobs ignore these, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if ray_cluster.ON_RAY.mark in item.iter_markers() or item.get_closest_marker("real_agent"):
            item.add_marker(pytest.mark.extended)
        if item.get_closest_marker("bubblewrap") and why_no_sandbox():
            item.add_marker(pytest.mark.skip(reason=f"no sandbox: {why_no_sandbox()}"))


def pytest_configure():
    if os.environ.get("REQUIRE_SANDBOX") and why_no_sandbox():
        raise pytest.UsageError(f"REQUIRE_SANDBOX is set, but {why_no_sandbox()}")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    count = sum("bubblewrap" in report.keywords for report in skipped)
    if count:
        terminalreporter.write_line(f"Left out {count} tests of sandboxes: {why_no_sandbox()}")


@functools.cache
def why_no_sandbox():
    return trio.run(functools.partial(Bubblewrap().problem, is_whole=True))


@pytest.fixture
def pi():
    return real_pi(PINNED)


@pytest.fixture
def clock():
    """Give trio a clock that runs in real time, and that the test can also move forward."""
    return trio.testing.MockClock(rate=1)


@pytest.fixture(params=[SubprocessRunner, SdkRunner])
def kind(request):
    return request.param


@pytest.fixture
def model(pi, monkeypatch):
    """Opens a scripted model, which the command line and real Pi then use."""

    @asynccontextmanager
    async def model(script):
        async with open_scripted_model(script, settings={"retry": {"baseDelayMs": 10}}) as served:
            for name, value in {**served.env, **using(pi.command)}.items():
                monkeypatch.setenv(name, value)
            yield served

    return model


@pytest.fixture(scope="session")
def cluster():
    """Tests that use it have the mark `ON_RAY`, so that only one of pytest's workers needs it."""
    with ray_cluster.open_cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def temp_root(tmp_path_factory, tmp_path, monkeypatch):
    """Keep each test from the user's Pi and keys, and fail it if it leaks a process or folder."""
    root = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    secrets = {name for _, name in find_secrets(os.environ)}
    for name in list(os.environ):
        is_key = name in secrets or name.endswith(("_API_KEY", "_TOKEN"))
        if is_key or name.startswith(("PI_", "AWS_", "NURSERY_", "ANTHROPIC_", "CLAUDE", "CODEX_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(root))
    for (
        harness
    ) in PROFILES:  # These agents call home, so only `real_agents` lets a test start them.
        monkeypatch.setenv(command_variable(harness), "false")
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "no-agent-dir"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.getbasetemp() / "node-cache"))
    for name, value in ray_cluster.DRIVER_ENV.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield root
    assert psutil.Process().children() == []
    assert list(root.glob("nursery-agents-*")) == []


@pytest.fixture
def repository(temp_root, tmp_path, monkeypatch):
    """Make the current folder a repository with one commit, of a user whom git does not know."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (folder := tmp_path / "my repo" / "sub").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    for name, text in {"a.txt": "a\n", "sub/b.txt": "b\n", ".gitignore": "ignored\n"}.items():
        (folder.parent / name).write_text(text)
    git("init", "--quiet", "--initial-branch=main")
    git("config", "user.useConfigOnly", "true")
    git("add", ".")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Start")


@pytest.fixture
def keepers_of_macos(monkeypatch):
    monkeypatch.setattr(keeper_servers, "_BOOTSTRAP", macos.bootstrap(keeper_servers._BOOTSTRAP))


def set_subreaper(on):
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_long(on), None, None, None) == 0


@pytest.fixture
def orphanage(temp_root):
    """Take init's place: whatever escapes becomes this process's child, dead or alive."""
    set_subreaper(True)
    yield
    while left := psutil.Process().children():
        for process in left:
            process.kill()
            os.waitpid(process.pid, 0)
    set_subreaper(False)
