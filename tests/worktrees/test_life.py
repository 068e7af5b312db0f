import subprocess
import sys
from pathlib import Path

import pytest
import trio

from nursery_agents import Persistent, Retries, Task, Timeouts, Worktree, open_supervisor
from nursery_agents._context import state_folder
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import ScriptedRunner, open_scripted_model
from tests.support import git, obey, run_one, using, wait_for_orphans

IDLE = ScriptedRunner(lambda request: "ok")


def working(shell, **fields):
    """`verify` stands in for the agent's commands, which this runner does not run."""
    return Task("a", **{"worktree": Worktree(), "verify": shell, "verify_tries": 1, **fields})


def leftovers():
    return [path.name for path in state_folder().glob("worktrees/*/*")]


def branches():
    return git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()


@pytest.fixture(autouse=True)
def untouched(repository):
    Path("a.txt").write_text("mine, unsaved\n")
    Path("staged.txt").write_text("staged\n")
    git("add", "staged.txt")

    def look():
        return git("status", "--short", "--branch"), git("diff", "HEAD"), git("rev-parse", "HEAD")

    before = look()
    yield
    assert look() == before


@pytest.mark.parametrize("kind", [SubprocessRunner, SdkRunner])
async def test_agents_work_side_by_side_and_leave_branches(new_pi, kind):
    worktree = Worktree(setup="echo built > ignored")
    async with new_pi.open(obey, kind=kind) as (supervisor, _):
        edit = Task(
            "$ cat ignored >> b.txt; rm ../a.txt", cwd="sub", key="../x y", worktree=worktree
        )
        edits, looks = map(supervisor.spawn, [edit, Task("$ cat a.txt", worktree=worktree)])
    changes = edits.result.check().changes
    assert (changes.branch, changes.folder) == (f"nursery-agents/x-y-{edits.id}", None)
    assert (changes.summary, changes.base) == ("2 files, +1 -1", git("rev-parse", "HEAD"))
    assert git("show", f"{changes.branch}:sub/b.txt") == "b\nbuilt"
    assert (looks.result.value, looks.result.changes.branch) == ("a\n", None)
    assert edits.result.task.cwd == str(Path("sub").absolute())
    assert (branches(), leftovers()) == (["main", changes.branch], [])
    assert git("worktree", "list").count("\n") == 0


@pytest.mark.parametrize(
    "shell",
    [
        "git add . && git -c user.name=a -c user.email=a@a commit -qm mine",
        "git checkout -q --detach",
        "git checkout -q other",
        "git branch -m renamed",
        'touch "$(git rev-parse --git-path index.lock)"',
        "git add . && git -c user.name=a -c user.email=a@a commit -qm mine && "
        "git checkout -q other && echo new > new.txt",
    ],
)
async def test_whatever_the_agent_does_with_git(shell):
    git("branch", "other")
    changes = (await run_one(IDLE, working(f"echo new > new.txt && {shell}"))).check().changes
    assert (git("show", f"{changes.branch}:new.txt"), leftovers()) == ("new", [])
    assert ("mine" in git("log", changes.branch)) == ("mine" in shell)
    assert git("rev-parse", "other") == changes.base


async def test_hooks_signing_and_a_hooks_variables_are_not_in_the_way(monkeypatch):
    for name in ("pre-commit", "post-checkout", "reference-transaction"):
        Path(".git/hooks", name).write_text("#!/bin/sh\nexit 1\n")
        Path(".git/hooks", name).chmod(0o755)
    git("config", "commit.gpgSign", "true")
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path(".git/index").absolute()))
    result = await run_one(IDLE, working("touch new && git add new"))
    assert result.check().changes.files == 1


@pytest.mark.parametrize("ending", ["cancel", "shutdown", "timeout", "exception"])
async def test_changes_outlast_any_ending(ending, tmp_path):
    await trio.run_process(["mkfifo", fifo := tmp_path / "ready"])
    timeouts = Timeouts(run=2 if ending == "timeout" else None)
    task = working(f"echo new > new.txt; echo > {fifo}; sleep 1000", timeouts=timeouts)
    with trio.CancelScope() as scope:
        async with open_supervisor(runner=IDLE) as supervisor:
            child = supervisor.spawn(task)
            await trio.Path(fifo).read_text()
            ends = {
                "cancel": child.cancel,
                "shutdown": supervisor.shutdown,
                "exception": scope.cancel,
            }
            ends.get(ending, lambda: None)()
    assert child.state == ("timed_out" if ending == "timeout" else "cancelled")
    assert (git("show", f"{child.result.changes.branch}:new.txt"), leftovers()) == ("new", [])


async def test_a_cancellation_during_the_checkout_leaves_nothing(tmp_path):
    await trio.run_process(["mkfifo", fifo := tmp_path / "ready"])
    git("config", "filter.slow.smudge", f"echo > {fifo}; sleep 1000")
    Path(".git/info/attributes").write_text("b.txt filter=slow\n")
    async with open_supervisor(runner=IDLE) as supervisor, supervisor.spawn(working("true")):
        await trio.Path(fifo).read_text()
    assert (branches(), leftovers()) == (["main"], [])


@pytest.mark.parametrize(
    ("shell", "reason"),
    [
        ('touch "$(git rev-parse --git-path $(git symbolic-ref HEAD)).lock"', "worktree_error"),
        ("git init -q inner", "worktree_error"),
        ("git clone -q . inner", "finished"),
        ("rm .git", "finished"),
    ],
)
async def test_what_cannot_be_committed_stays_for_good(shell, reason):
    result = await run_one(IDLE, working(f"echo new > new.txt; {shell}"))
    await run_one(IDLE, working("true"))
    assert (result.stop_reason, bool(result.changes.error)) == (reason, True)
    assert Path(result.changes.folder, "new.txt").read_text() == "new\n"
    assert leftovers() == [result.id]


async def test_each_attempt_starts_from_the_base_and_keeps_its_changes():
    git("tag", "start")
    retries = Retries(1, on=["verify_failed"], delay=0)
    task = working("echo x >> a.txt; false", worktree=Worktree("start"), retries=retries)
    result = await run_one(IDLE, task)
    names = [attempt.changes.branch for attempt in result.attempts]
    assert names == [f"nursery-agents/{result.id}", f"nursery-agents/{result.id}-2"]
    assert [git("show", f"{name}:a.txt") for name in names] == ["a\nx"] * 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cwd": "/"}, "not a git repository"),
        ({"cwd": "gone"}, "gone"),
        ({"worktree": Worktree("--all")}, "'--all' is no commit"),
        ({"worktree": Worktree(setup="echo oh; exit 2")}, "the set-up failed: oh"),
    ],
)
async def test_a_bad_start_spends_nothing(fields, words):
    result = await run_one(IDLE, working("true", **fields))
    assert (result.stop_reason, result.usage.turns) == ("worktree_error", 0)
    assert words in result.error
    assert (branches(), leftovers()) == (["main"], [])
    with pytest.raises(ValueError, match="no worktree"):
        working("true", context=Persistent("s"))


PARENT = """
import sys, trio
from nursery_agents import Task, Worktree, open_supervisor
async def main():
    async with open_supervisor() as supervisor:
        supervisor.spawn(Task(sys.argv[1], worktree=Worktree()))
trio.run(main)
"""


async def test_a_later_run_commits_what_a_killed_one_left(new_pi, tmp_path, orphanage, monkeypatch):
    await trio.run_process(["mkfifo", fifo := tmp_path / "ready"])
    prompt = f"$ echo new > new.txt; echo > {fifo}; sleep 1000"
    async with open_scripted_model(obey) as model:
        for name, value in {**model.env, **using(new_pi.command)}.items():
            monkeypatch.setenv(name, value)
        argv = [sys.executable, "-c", PARENT, prompt]
        parent = await trio.lowlevel.open_process(argv, stdin=subprocess.DEVNULL)
        await trio.Path(fifo).read_text()
        await run_one(IDLE, working("true"))
        assert len(leftovers()) == 3  # Its owner lives.
        parent.kill()
        await parent.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
        await run_one(IDLE, working("true"))
    _, branch = branches()
    assert (git("show", f"{branch}:new.txt"), leftovers()) == ("new", [])
