"""A task with a sandbox gets a Pi process in a sandbox, or does not run."""

from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

from nursery_agents import Sandbox, StopReason, Task, Worktree, open_supervisor
from nursery_agents.process.sandbox import Bubblewrap
from nursery_agents.runners import Agent, AutoRunner, ChildRunner, SdkRunner
from tests.sandbox.home_support import home
from tests.sandbox.pi_support import shell
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import obey

__all__ = ["home"]


async def test_a_shared_host_refuses_a_sandbox(pi, home):
    result, requests = await pi.run(obey, shell("true"), kind=SdkRunner)
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert "the task has a sandbox, so it cannot share a host" in result.error
    assert not requests


@NEEDS_BUBBLEWRAP
async def test_the_automatic_runner_takes_a_process(pi, home):
    result, _ = await pi.run(obey, shell("cat /proc/1/comm"), kind=AutoRunner)
    assert result.check().output.strip() == "nursery-sandbox"


async def test_a_custom_runner_is_refused(home):
    class Custom(ChildRunner):
        name = "custom"

        @asynccontextmanager
        async def open(self, launch):
            yield Mock(Agent, start=AsyncMock(side_effect=AssertionError("it was started")))

    async with open_supervisor(runner=Custom()) as supervisor:
        result = await supervisor.run(Task("task", sandbox=Sandbox()))
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert "sandbox" in result.error


async def test_without_bubblewrap_neither_the_set_up_nor_the_model_runs(
    pi, repository, tmp_path, monkeypatch
):
    async def problem(self, *, is_whole):
        return "bubblewrap is not installed"

    monkeypatch.setattr(Bubblewrap, "problem", problem)
    worktree = Worktree("HEAD", setup=["touch", tmp_path / "set-up"])
    result, requests = await pi.run(obey, shell("true", worktree=worktree))
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert "bubblewrap is not installed" in result.error
    assert not requests
    assert not (tmp_path / "set-up").exists()
