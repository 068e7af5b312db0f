"""A reader that leaves early, as `head` does, causes no traceback and no complaint."""

import io
import os
import subprocess
from pathlib import Path

import pytest
import trio

from nursery_agents import open_supervisor
from nursery_agents.cli.app import dispatch
from nursery_agents.cli.terminal import Terminal
from nursery_agents.pi import install
from nursery_agents.store import Store
from nursery_agents.testing import ScriptedRunner
from tests.command_line import CLI
from tests.support import ANSWER, fake_command, using


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        yield pipe


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "--version",
        "run --help",
        "agents --json",
        "attach {child} --quiet",
        "batch tasks.txt --dry-run --quiet",
        "cancel {child}",
        "demo",
        "doctor",
        "logs {child}",
        "prune",
        "report -o -",
        "run task --quiet",
        "status",
        "status {child}",
        "status --watch",
    ],
)
async def test_every_command_that_prints_is_quiet(command, closed_pipe, scripted):
    async with open_supervisor(runner=ScriptedRunner({"task": "ok"}), store=Store()) as supervisor:
        result = await supervisor.run("task")
    Path("tasks.txt").write_text("task\n")
    stderr = io.StringIO()
    arguments = command.format(child=result.id).split()
    async with scripted({"task": "ok"}):
        terminal = Terminal(None, closed_pipe, stderr)
        code = await trio.to_thread.run_sync(dispatch, arguments, terminal)
    assert (code, stderr.getvalue()) == (1, "")


def test_install_pi_is_quiet(closed_pipe, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(install, "install_pi", lambda *_: ("/bin/sh",))
    monkeypatch.setenv("NURSERY_AGENTS_PI", "/bin/sh")
    stderr = io.StringIO()
    assert dispatch(["install-pi"], Terminal(None, closed_pipe, stderr)) == 1
    assert stderr.getvalue() == ""


def test_python_has_nothing_left_to_flush_as_it_exits(closed_pipe, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    doctor = subprocess.run([*CLI, "doctor"], stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (doctor.returncode, doctor.stderr) == (1, b"")
    env = {**os.environ, **using(fake_command(ANSWER))}
    run = subprocess.run([*CLI, "run", "task"], env=env, stdout=subprocess.PIPE, stderr=closed_pipe)
    assert (run.returncode, run.stdout) == (0, b"done\n")
