"""A supervisor's sandbox reaches its tasks, and a task's sandbox its subagents."""

import shlex
from pathlib import Path

import pytest

from nursery_agents import Sandbox, StopReason, Task, Worktree, open_supervisor
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import ANSWER, bash, fake


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Sandbox(write="data"), TypeError),
        (lambda: Sandbox(hide=[""]), ValueError),
        (lambda: Sandbox(hide=[3]), TypeError),
        (lambda: Sandbox(forward_env="TOKEN"), TypeError),
        (lambda: Sandbox(forward_env=["TOKEN=hunter2"]), ValueError),
        (lambda: Sandbox(forward_env=["AWS_*"]), ValueError),
        (lambda: Task("task", sandbox=True), TypeError),
        (lambda: Task("task", sandbox=Sandbox), TypeError),
    ],
)
def test_a_bad_value_is_refused_and_no_secret_is_shown(make, error):
    with pytest.raises(error) as caught:
        make()
    assert "hunter2" not in str(caught.value)


async def test_a_task_has_the_supervisors_sandbox_unless_it_has_its_own():
    default = Sandbox(hide=["a"])
    own = [None, Sandbox(), False]
    async with open_supervisor(
        runner=ScriptedRunner({"task": "done"}), sandbox=default
    ) as supervisor:
        ran = [await supervisor.run(Task("task", sandbox=each)) for each in own]
        async with supervisor.map(["task"]) as results:
            ran += [result async for result in results]
    assert [result.task.sandbox for result in ran] == [default, Sandbox(), False, default]


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_an_agents_subagent_is_in_the_same_sandbox(pi, repository, tmp_path, sandbox):
    outside = tmp_path / "outside"
    script = {
        "parent": [Call("subagent", {"task": "child"}), Reply("done")],
        "child": [bash(f"echo new > a.txt; touch {shlex.quote(str(outside))}"), Reply("done")],
    }
    task = Task("parent", delegate=True, worktree=Worktree("HEAD"), sandbox=sandbox)
    result, _ = await pi.run(script, task)
    assert result.check().changes.branch
    assert outside.exists() == (sandbox is False)


async def run_below(parent, *subagents):
    """Run the subagents from the parent's `verify` function, and return each result or error."""
    outcomes = []

    async def verify(work):
        for subagent in subagents:
            try:
                outcomes.append(await supervisor.run(Task("child", verify_tries=1, **subagent)))
            except ValueError as error:
                outcomes.append(error)

    async with open_supervisor(runner=fake(ANSWER)) as supervisor:
        (await supervisor.run(Task("parent", verify=verify, **parent))).check()
    return outcomes


@NEEDS_BUBBLEWRAP
async def test_a_subagent_can_only_narrow_its_parents_sandbox(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in ("work/sub", "home/data", "home/data/private", "home/other"):
        (tmp_path / name).mkdir(parents=True)
    (home / "data/private/key").write_text("key")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("FORWARDED", "yes")
    wide = Sandbox(write=["../home/data"], hide=["~/data/private"], forward_env=["FORWARDED"])
    hidden = "! cat ~/data/private/key"
    same, narrower, reader, *refused = await run_below(
        {"sandbox": wide, "cwd": tmp_path / "work"},
        {"cwd": tmp_path / "work/sub", "verify": f"touch a ~/data/a && {hidden} && [ $FORWARDED ]"},
        {"sandbox": Sandbox(), "verify": f"! touch ~/data/b && {hidden} && [ ! $FORWARDED ]"},
        {"cwd": home / "other", "verify": "ls && ! touch c"},
        {"sandbox": False},
        {"sandbox": Sandbox(forward_env=["OTHER"])},
        {"sandbox": Sandbox(write=["~/other"])},
        {"sandbox": Sandbox(write=["~/data/private"])},
        {"cwd": home / "data/private"},
    )
    for result in (same, narrower, reader):
        result.check()
    assert "cannot leave" in str(refused[0])
    assert "lacks OTHER" in str(refused[1])
    for result in refused[2:]:
        assert result.stop_reason is StopReason.SPAWN_ERROR
        assert "its parent's sandbox does not" in result.error


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
async def test_a_subagents_own_worktree_does_not_show_what_its_parents_hides(repository, is_on):
    Path("ignored").write_text("secret")
    sandbox = Sandbox(hide=["ignored"]) if is_on else False
    [result] = await run_below(
        {"worktree": Worktree("HEAD", copy=["ignored"]), "sandbox": sandbox},
        {"worktree": Worktree("HEAD"), "verify": "cat ../*/a.txt ../*/ignored; false"},
    )
    assert "a\na\n" in result.error
    assert ("secret" in result.error) != is_on


@NEEDS_BUBBLEWRAP
async def test_a_subagent_in_the_checkout_keeps_its_parents_guard_unless_it_says_so(repository):
    checkout = Path.cwd()
    guarded, free = await run_below(
        {"worktree": Worktree("HEAD")},
        {"cwd": checkout, "verify": "touch guarded"},
        {"cwd": checkout, "verify": "touch free", "sandbox": False},
    )
    assert "Read-only file system" in guarded.error
    free.check()
    assert Path("free").exists()
