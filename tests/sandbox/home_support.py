"""What the tests of a sandbox's view of the home folder share."""

from pathlib import Path

import pytest

from nursery_agents import Task
from tests.support import ANSWER, fake, run_one


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Return a new home folder, beside which is the current folder. Ask for `pi` before this."""
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def run_check(command, **fields):
    """Return what a shell command prints as a task's check, which has the agent's sandbox."""
    verify = f"exec >printed 2>&1\n{command}\ntrue"
    (await run_one(fake(ANSWER), Task("task", verify=verify, **fields))).check()
    return Path("printed").read_text()


async def refusal_of(**fields):
    result = await run_one(fake(ANSWER), Task("task", **fields))
    assert result.stop_reason == "spawn_error"
    return result.error
