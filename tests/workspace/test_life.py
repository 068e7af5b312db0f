"""From the making of a worktree to its removal, however its child or its program ends."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from nursery_agents import Persistent, Retries, Task, Timeouts, Worktree, open_supervisor
from nursery_agents._workspace import files
from nursery_agents._workspace.worktrees.closing import closing
from nursery_agents.runners import SdkRunner, SubprocessRunner
from tests.support import git, obey, run_one, wait_for_orphans, write_program
from tests.workspace.marks import extended
from tests.workspace.support import (
    COMMIT,
    SHELL_AGENT,
    completed,
    job,
    leftovers,
    refs,
    sh,
    show,
    users_state,
    work,
)

pytestmark = pytest.mark.usefixtures("repository")


@pytest.mark.parametrize("kind", [SubprocessRunner, extended(SdkRunner)])
async def test_agents_work_side_by_side_and_leave_branches(pi, kind):
    sh("echo 'mine, unsaved' > a.txt; echo staged > staged.txt; git add staged.txt")
    before, worktree = users_state(), Worktree(setup="echo built > ignored")
    async with pi.open(obey, kind=kind) as (supervisor, _):
        edit = Task(
            "$ cat ignored >> b.txt; rm ../a.txt", cwd="sub", key="../x y", worktree=worktree
        )
        edits, looks = map(supervisor.spawn, [edit, Task("$ cat a.txt", worktree=worktree)])
    changes = edits.result.check().changes
    assert (changes.branch, changes.folder) == (f"nursery-agents/x-y-{edits.id}", None)
    assert (changes.summary, changes.base) == ("2 files, +1 -1", git("rev-parse", "HEAD"))
    assert show(changes, "sub/b.txt") == "b\nbuilt"
    assert (looks.result.value, looks.result.changes.branch) == ("a\n", None)
    assert edits.result.task.cwd == str(Path("sub").absolute())
    assert ([*refs()], leftovers()) == (["refs/heads/main", f"refs/heads/{changes.branch}"], [])
    assert users_state() == before


async def test_hooks_signing_and_a_hooks_variables_are_not_in_the_way(monkeypatch):
    for name in ("pre-commit", "post-checkout", "reference-transaction"):
        write_program(Path(".git/hooks", name), "exit 1")
    git("config", "commit.gpgSign", "true")
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path(".git/index").absolute()))
    before = users_state()
    assert ((await completed("touch new && git add new")).files, users_state()) == (1, before)


@pytest.mark.parametrize(
    "ending", ["cancel", extended("shutdown"), "kill", "timeout", extended("exception")]
)
async def test_changes_outlast_any_ending_in_a_check(ending, tmp_path, mock_clock):
    mock_clock.rate = 1
    os.mkfifo(fifo := tmp_path / "ready")
    task = job(
        "echo new > new.txt; echo found > ignored",
        verify=f"touch by-check; echo > {fifo}; exec sleep 1000",
        timeouts=Timeouts(run=100 if ending == "timeout" else None),
    )
    with trio.CancelScope() as scope:
        async with open_supervisor(runner=SHELL_AGENT) as supervisor:
            child = supervisor.spawn(task)
            await trio.Path(fifo).read_text()
            ends = {
                "cancel": child.cancel,
                "shutdown": supervisor.shutdown,
                "kill": supervisor.kill,
                "timeout": lambda: mock_clock.jump(100),
                "exception": scope.cancel,
            }
            ends[ending]()
    changes = child.result.changes
    assert child.state == ("timed_out" if ending == "timeout" else "cancelled")
    assert (show(changes, "new.txt"), changes.files) == ("new", 1)
    assert Path(changes.folder, "ignored").read_text() == "found\n"
    assert leftovers() == [f"{child.id}.kept"]


async def test_a_cancellation_during_the_checkout_leaves_nothing(tmp_path):
    os.mkfifo(fifo := tmp_path / "ready")
    git("config", "filter.slow.smudge", f"echo > {fifo}; sleep 1000")
    Path(".git/info/attributes").write_text("b.txt filter=slow\n")
    async with open_supervisor(runner=SHELL_AGENT) as supervisor, supervisor.spawn(job("true")):
        await trio.Path(fifo).read_text()
    assert ([*refs()], leftovers()) == (["refs/heads/main"], [])


@pytest.mark.parametrize(
    ("shell", "reason", "words"),
    [
        ("echo nonsense > .git/HEAD", "worktree_error", "HEAD is damaged"),
        extended(f"git add .; {COMMIT} x; rm -rf .git/objects/??", "worktree_error", "git, in"),
        ("git init -q inner", "finished", "repositories inside: inner"),
        extended("git clone -q . inner", "finished", "repositories inside: inner"),
        extended("git init -q sub", "finished", "repositories inside: sub"),
        ('git worktree add -q --detach "$OUTSIDE"', "finished", "another worktree"),
    ],
)
async def test_in_doubt_the_folder_stays_for_good(shell, reason, words, tmp_path):
    result = await work(f"echo new > new.txt; {shell}", env={"OUTSIDE": str(tmp_path / "other")})
    await completed("true")
    assert (result.stop_reason, words in result.changes.error) == (reason, True)
    assert Path(result.changes.folder, "new.txt").read_text() == "new\n"
    assert leftovers() == [result.id]
    assert (result.changes.branch is None) == (reason == "worktree_error")


async def test_an_agent_that_deletes_its_worktree_has_not_completed():
    result = await work('rm -rf "$NURSERY_AGENTS_WORKTREE"')
    assert (result.stop_reason, result.changes.folder, leftovers()) == ("worktree_error", None, [])


async def test_a_retry_starts_afresh_from_its_childs_base():
    base, retries = git("rev-parse", "HEAD"), Retries(1, on=["verify_failed"], delay=0)
    user_commits = f'cd "$NURSERY_AGENTS_CHECKOUT" && {COMMIT} later --allow-empty; false'
    result = await work("echo x >> a.txt", verify=user_commits, retries=retries, sandbox=False)
    changes = [attempt.changes for attempt in result.attempts]
    names = [f"nursery-agents/{result.id}", f"nursery-agents/{result.id}-2"]
    assert [each.branch for each in changes] == names
    assert [(each.base, show(each, "a.txt")) for each in changes] == [(base, "a\nx")] * 2
    assert git("rev-parse", "HEAD~2") == base


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cwd": "/"}, "not a git repository"),
        ({"cwd": "gone"}, "gone"),
        ({"base": "--all"}, "'--all' is no commit"),
        ({"setup": "touch made; echo oh; exit 2"}, "the set-up failed: oh"),
        ({"copy": [".evn"]}, "nothing to copy"),
        ({"copy": [".."]}, "is not inside"),
    ],
)
async def test_a_bad_start_spends_nothing(fields, words):
    result = await work("true", **fields)
    assert (result.stop_reason, result.usage.turns) == ("worktree_error", 0)
    assert words in result.error
    assert ([*refs()], leftovers()) == (["refs/heads/main"], [])


async def test_a_branch_with_our_prefix_as_its_name_is_refused_with_the_cure():
    git("branch", "nursery-agents")
    result = await work("touch new")
    assert (result.stop_reason, result.usage.turns, leftovers()) == ("worktree_error", 0, [])
    assert "git branch -m nursery-agents" in result.error


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: job("true", context=Persistent("s")), ValueError),
        (lambda: Worktree(copy=".env"), TypeError),
        (lambda: Worktree(allow_paths=["/src"]), ValueError),
        (lambda: Worktree(allow_paths=[""]), ValueError),
        (lambda: Worktree(require_changes="no"), TypeError),
    ],
)
def test_a_mistake_raises_at_the_call(make, error):
    with pytest.raises(error):
        make()


async def test_the_work_is_synced_before_the_folder_goes(monkeypatch):
    synced, remove, seen = set(), closing._remove_folders, []
    sync_one = files._sync_one

    async def look_and_remove(commands, folders):
        seen.append(set(synced))
        await remove(commands, folders)

    monkeypatch.setattr(files, "_sync_one", lambda p, **k: sync_one(p, **k) and not synced.add(p))
    monkeypatch.setattr(closing, "_remove_folders", look_and_remove)
    changes = await completed(f"echo 1 > one; git add .; {COMMIT} 1; echo 2 > two; touch ignored")
    names = git("rev-list", "--objects", "--no-object-names", f"main..{changes.branch}").split()
    written = [Path(".git/objects", name[:2], name[2:]).absolute() for name in names]
    written += [Path(".git/refs/heads", changes.branch).absolute(), Path(changes.folder, "ignored")]
    assert len(written) == 8
    assert {*written, *(file.parent for file in written)} <= seen[0]


PROGRAM = """
import os, sys, trio
sys.path.append(sys.argv[1])
from nursery_agents._workspace.git import repository
from nursery_agents._workspace.worktrees.closing import closing
from nursery_agents._workspace.worktrees.state import claims
from tests.workspace.support import work
def die(*arguments, **keywords):
    os._exit(9)
exec(sys.argv[2])
trio.run(lambda: work(sys.argv[3], setup="echo secret > token", verify=sys.argv[4]))
"""
WORK = f"echo 1 > one; git add .; {COMMIT} mine; echo 2 > two; echo 3 > ignored"


async def start_program(patch="", verify="true"):
    argv = [sys.executable, "-c", PROGRAM, Path(__file__).parents[2], patch, WORK, verify]
    return await trio.lowlevel.open_process(argv, stdin=subprocess.DEVNULL)


async def rescue(caplog):
    await trio.to_thread.run_sync(wait_for_orphans)
    caplog.clear()
    await completed("true")
    [branch] = [name for name in refs() if name != "refs/heads/main"]
    assert git("ls-tree", "--name-only", branch).split() == [
        ".gitignore",
        "a.txt",
        "one",
        "sub",
        "two",
    ]
    assert git("log", "--format=%s", branch).splitlines()[1:] == ["mine", "Start"]
    assert branch.removeprefix("refs/heads/") in caplog.text
    [kept] = Path(os.environ["XDG_STATE_HOME"]).glob("*/worktrees/*/*.kept")
    assert (str(kept) in caplog.text, (kept / "ignored").read_text()) == (True, "3\n")
    assert leftovers() == [f"{kept.stem}.json", kept.name]
    return kept


@pytest.mark.usefixtures("orphanage")
async def test_a_later_run_saves_what_a_killed_one_left_and_tells_of_it(tmp_path, caplog):
    os.mkfifo(fifo := tmp_path / "ready")
    program = await start_program(verify=f"echo > {fifo}; sleep 1000")
    await trio.Path(fifo).read_text()
    before = leftovers()
    await completed("true")
    assert leftovers() == before  # Its owner lives.
    program.kill()
    await program.wait()
    await rescue(caplog)
    kept = await rescue(caplog)  # Whoever missed the first word of the folder gets another.
    sh(f"rm -r {json.dumps(str(kept))}")
    await completed("true")
    assert leftovers() == []


@pytest.mark.usefixtures("orphanage")
@pytest.mark.parametrize(
    "step",
    [
        "repository.Repository.set_refs",
        extended("closing._keep_files"),
        extended("closing.sync"),
        extended("closing._remove_folders"),
        extended("repository.Repository.unpin"),
        extended("claims.Claim.give_up"),
    ],
)
async def test_a_kill_at_any_step_of_the_closing_is_made_good(step, caplog):
    assert await (await start_program(f"{step} = die")).wait() == 9
    await rescue(caplog)


@pytest.mark.extended
@pytest.mark.usefixtures("orphanage")
async def test_a_claim_that_says_nothing_of_earlier_work_is_rescued(caplog):
    assert await (await start_program("closing._save = die")).wait() == 9
    [file] = Path(os.environ["XDG_STATE_HOME"]).glob("*/worktrees/*/*.json")
    record = json.loads(file.read_text())
    del record["checkouts"][0]["earlier"]
    file.write_text(json.dumps(record))
    await rescue(caplog)


async def test_a_subagents_own_worktree_comes_back_through_its_parents():
    inner = []

    async def delegate(work):
        inner.append(await run_one(SHELL_AGENT, job("echo inner > new", cwd=work.cwd)))

    changes = await completed("true", verify=delegate)
    assert changes.refs == (f"refs/heads/{inner[0].changes.branch}",)
    assert (show(inner[0].changes, "new"), leftovers()) == ("inner", [])
