"""A secret in a worktree's work reaches no ref and no object of the user's."""

import subprocess
from pathlib import Path

import pytest
import trio

from nursery_agents import Task, Worktree, open_supervisor
from nursery_agents._workspace.worktrees.working import leaks
from nursery_agents.runners import SdkRunner, SubprocessRunner
from tests.support import bash, git, wait_for_orphans
from tests.workspace.marks import extended
from tests.workspace.support import (
    COMMIT,
    IDENTITY,
    SHELL_AGENT,
    changed_files,
    commit_all,
    completed,
    job,
    leftovers,
    refs,
    show,
    work,
)
from tests.workspace.test_life import start_program

TOKEN = "made-up-token-91c4e07b55d2"


@pytest.fixture(autouse=True)
def secret(repository, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", TOKEN)


def is_in_repository():
    objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"])
    return TOKEN.encode() in objects or TOKEN in str(refs())


@pytest.mark.parametrize("kind", [extended(SubprocessRunner), SdkRunner])
async def test_the_agent_is_told_and_its_mended_work_is_committed(pi, kind):
    steps = [bash("echo $DB_TOKEN > db.conf"), "done", bash("echo '$DB_TOKEN' > db.conf"), "mended"]
    task = Task("task", worktree=Worktree())
    result, requests = await pi.run({"task": steps}, task, kind=kind)
    assert "must not be committed: db.conf (DB_TOKEN)" in requests[-1].user_messages[-1]
    assert (result.value, show(result.changes, "db.conf")) == ("mended", "$DB_TOKEN")
    assert (is_in_repository(), leftovers()) == (False, [])


LEAKS = [
    "echo $DB_TOKEN > 'new file'",
    "echo $DB_TOKEN >> a.txt",
    "(head -c 65530 /dev/zero; echo $DB_TOKEN) > binary; cp binary copy",
    "touch $DB_TOKEN.txt",
    "ln -s $DB_TOKEN link",
    f"echo $DB_TOKEN > new; git add .; {COMMIT} mine",
]
ENDINGS = ["verify_failed", "token_limit"]


@pytest.mark.parametrize(
    ("leak", "ending"),
    [
        (leak, ending) if ending == ENDINGS[number % 2] else extended(leak, ending)
        for number, leak in enumerate(LEAKS)
        for ending in ENDINGS
    ],
)
async def test_if_the_agent_leaves_it_the_rest_is_committed_and_the_folder_stays(leak, ending):
    result = await work(f"echo fine > good.txt; {leak}; test {ending} = verify_failed")
    changes = result.changes
    assert (result.stop_reason, changed_files(changes)) == (ending, ["good.txt"])
    assert "have a secret in them, and are not committed" in changes.error
    assert (is_in_repository(), Path(changes.folder, "good.txt").exists()) == (False, True)
    assert TOKEN not in repr(result)


@pytest.mark.parametrize(
    "leak",
    [
        f"echo $DB_TOKEN > new; git add .; {COMMIT} mine; git rm -q new",
        extended(f"git add .; {COMMIT} $DB_TOKEN"),
        f"git {IDENTITY} tag -am $DB_TOKEN v1",
        extended(f"echo $DB_TOKEN >> a.txt; git {IDENTITY} stash -q"),
        extended("git branch $DB_TOKEN"),
    ],
)
async def test_a_history_that_has_it_stays_in_the_folder(leak):
    changes = await completed(f"echo fine > good.txt; {leak}")
    assert (changed_files(changes), changes.refs) == (["good.txt"], ())
    assert "the agent committed a secret" in changes.error
    assert not is_in_repository()


async def test_a_check_that_writes_it_into_a_tracked_file_does_not_pass():
    result = await work("echo fine > good.txt", verify="echo $DB_TOKEN >> a.txt")
    assert (result.stop_reason, is_in_repository()) == ("verify_failed", False)
    assert "a.txt (DB_TOKEN)" in result.error


@pytest.mark.parametrize("verify", [None, "true"])
async def test_work_that_has_not_changed_since_its_check_is_searched_once(verify, monkeypatch):
    searches = []

    async def search(*arguments, search=leaks._search_objects):
        searches.append(arguments)
        return await search(*arguments)

    monkeypatch.setattr(leaks, "_search_objects", search)
    assert changed_files(await completed("echo fine > good.txt", verify=verify)) == ["good.txt"]
    assert len(searches) == 1


async def test_work_that_changes_after_its_check_is_searched_again():
    late = "(trap 'echo $DB_TOKEN > a.txt; exit' TERM; echo > ready; sleep 1000 & wait) >&- 2>&- &"
    result = await work(f"echo fine > good.txt; mkfifo ready; {late} read < ready")
    assert "a.txt (DB_TOKEN)" in result.changes.error
    assert (changed_files(result.changes), is_in_repository()) == (["good.txt"], False)


async def test_unchanged_work_is_searched_again_for_a_secret_that_is_new():
    own = "made-up-token-of-a-subagent-77"

    async def helper(work):
        await supervisor.run(Task('["true"]', env={"OWN_TOKEN": own}))

    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        result = await supervisor.run(job(f"echo {own} > new", verify=helper))
    assert (result.changes.branch, "new (OWN_TOKEN)" in result.changes.error) == (None, True)


async def test_a_value_that_the_base_has_is_no_leak():
    commit_all("echo $DB_TOKEN > old.conf")
    changes = await completed(
        f"git mv old.conf new.conf; echo more >> new.conf; git add .; {COMMIT} mine"
    )
    assert (git("log", "-1", "--format=%s", changes.commit), changes.folder) == ("mine", None)


async def test_a_folder_of_the_base_may_have_it_for_a_name():
    commit_all("mkdir $DB_TOKEN; touch $DB_TOKEN/old")
    assert (await completed("touch $DB_TOKEN/new")).files == 1


async def test_a_secret_that_only_a_subagent_has_is_its_parents_too():
    own = "made-up-token-of-a-subagent-77"

    async def helper(work):
        await supervisor.run(Task('["echo $OWN_TOKEN >> a.txt"]', env={"OWN_TOKEN": own}))

    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        result = await supervisor.run(job("true", "cat a.txt", verify=helper))
    assert (result.stop_reason, result.changes.branch) == ("verify_failed", None)
    assert result.output.endswith("a\n[secret:OWN_TOKEN]\n")


async def test_files_that_are_never_committed_may_have_it():
    changes = await completed("echo fine > good.txt", setup="echo $DB_TOKEN > .npmrc")
    assert (changed_files(changes), changes.folder) == (["good.txt"], None)


@pytest.mark.usefixtures("orphanage")
async def test_a_killed_run_is_rescued_only_by_one_that_knows_its_secrets(monkeypatch, caplog):
    program = await start_program("closing._save = die", verify="echo $DB_TOKEN >> a.txt")
    assert await program.wait() == 9
    await trio.to_thread.run_sync(wait_for_orphans)
    monkeypatch.delenv("DB_TOKEN")
    await completed("true")
    assert "a run that has the same DB_TOKEN" in caplog.text
    assert [ref for ref in refs() if ref.startswith("refs/heads/")] == ["refs/heads/main"]
    monkeypatch.setenv("DB_TOKEN", TOKEN)
    await completed("true")
    assert "now on the branch" in caplog.text
    assert not is_in_repository()


SUBAGENT_WRITES = """
from nursery_agents import Task, open_supervisor
from tests.workspace.support import SHELL_AGENT, job
async def main():
    async def verify(work):
        env = {"OWN_TOKEN": "value-of-b-7731"}
        await supervisor.run(Task('["echo $OWN_TOKEN >> a.txt"]', env=env))
        die()
    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        await supervisor.run(job("echo fine > good.txt", verify=verify))
trio.run(main)
"""


@pytest.mark.usefixtures("orphanage")
async def test_a_rescue_waits_for_a_task_with_the_same_value_as_a_subagent_had():
    assert await (await start_program(SUBAGENT_WRITES)).wait() == 9
    await trio.to_thread.run_sync(wait_for_orphans)
    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        for value, branches in [("value-of-a-7731", 1), ("value-of-b-7731", 2)]:
            await supervisor.run(job("true", env={"OWN_TOKEN": value}))
            assert len([ref for ref in refs() if ref.startswith("refs/heads/")]) == branches
    assert "value-of-b" not in (log := git("log", "--all", "--patch"))
    assert "good.txt" in log
