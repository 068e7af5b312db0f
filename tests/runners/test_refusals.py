"""What our runners declare that they can do, and how early a task that needs more is refused."""

import os
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree, open_supervisor
from nursery_agents.runners import AutoRunner, ChildRunner, RayRunner, SdkRunner, SubprocessRunner
from nursery_agents.testing import ScriptedRunner
from tests.support import PIXEL, Review, git, hanging, obey, run_one, states, submit

EVERYTHING = {
    *("env", "model", "thinking", "tools", "system_prompt", "isolated"),
    *("agent", "context", "images", "output_type", "callbacks", "delegate"),
    *("mcp", "skills", "base_prompt", "instruction_files"),
}
CURE = "so it cannot share a host. Use AutoRunner (--runtime auto) or SubprocessRunner"


class Wrapper(ChildRunner):
    """A user's runner that hands each child to another runner, and declares nothing."""

    name = "wrapper"

    def __init__(self, wrapped):
        self._wrapped = wrapped

    def open(self, launch):
        return self._wrapped.open(launch)


@pytest.mark.parametrize(
    "kind", [SubprocessRunner, SdkRunner, AutoRunner, ScriptedRunner, RayRunner]
)
def test_our_runners_honour_everything(kind):
    runner = kind()
    assert EVERYTHING - set(runner.honours) == ({"isolated", "mcp"} if kind is SdkRunner else set())
    assert runner.explain_refusal(Task("task", images=[PIXEL], delegate=True)) is None


def test_ray_declares_and_refuses_what_its_local_runner_does():
    assert RayRunner(runner=Wrapper(SubprocessRunner())).honours is None
    refusal = RayRunner(runner=SdkRunner()).explain_refusal(Task("task", isolated=True))
    assert refusal == f"the task is isolated, {CURE}"


async def test_a_refused_task_waits_for_no_slot_and_gets_no_worktree(pi, repository, tmp_path):
    worktree = Worktree(setup=f"touch '{tmp_path}/set-up'")
    tasks = {
        "the task is isolated": Task("task", isolated=True, worktree=worktree),
        "the task has its own environment": Task("task", env={"A": "1"}, worktree=worktree),
    }
    files = set(Path(".git").rglob("*"))
    async with pi.open(obey, kind=SdkRunner, max_concurrency=1) as (supervisor, _):
        busy = await hanging(supervisor)
        for why, task in tasks.items():
            result = await supervisor.run(task)
            assert (result.stop_reason, result.error) == ("spawn_error", f"{why}, {CURE}")
            assert (states(result), result.changes) == (["queued", "failed"], None)
        assert busy.state == "running"
        busy.cancel()
    assert (set(Path(".git").rglob("*")), git("branch")) == (files, "* main")
    assert not (tmp_path / "set-up").exists()


async def test_a_tool_that_an_agent_file_adds_is_refused_on_entry():
    folder = Path(os.environ["PI_CODING_AGENT_DIR"], "agents")
    folder.mkdir(parents=True)
    (folder / "boss.md").write_text("---\ntools: subagent\n---\n")
    runner = SdkRunner()
    task = Task("task", agent="boss")
    assert runner.explain_refusal(task) is None
    result = await run_one(runner, task)
    assert (result.stop_reason, "can delegate" in result.error) == ("spawn_error", True)


async def test_a_wrapper_that_declares_nothing_honours_what_the_wrapped_runner_reports():
    async def approve(request):
        return True

    task = Task("task", images=[PIXEL], output_type=Review, approve=approve, delegate=True)
    result = await run_one(Wrapper(ScriptedRunner({"task": submit(score=1)})), task)
    assert (result.value, result.runtime) == (Review(1), "wrapper")


async def test_a_wrapper_that_declares_nothing_is_still_refused_by_the_wrapped_runner():
    async with open_supervisor(runner=Wrapper(SdkRunner())) as supervisor:
        result = await supervisor.run(Task("task", isolated=True))
    assert (result.stop_reason, result.error) == ("spawn_error", f"the task is isolated, {CURE}")
