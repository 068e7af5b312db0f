"""The `clean` command."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nursery_agents import Retries, Task, Worktree, open_supervisor
from nursery_agents.batch._cleaning import _cleaner
from nursery_agents.cli.runner_flags import PiFlags
from nursery_agents.store import Store
from nursery_agents.store._files import session_files
from tests.cli.reviewing import branch_of, commit_on, note_as_merged, our_branches, run_batch
from tests.command_line import cli
from tests.support import bash, git, obey
from tests.workspace.support import COMMIT, IDENTITY, commit_all, sh

pytestmark = pytest.mark.usefixtures("repository")


async def clean(*arguments, code=0):
    """Clean the batch, and return the line on each ref and folder, with single spaces."""
    outcome, out, err = await cli("clean", "--batch", "night", *arguments)
    assert outcome == code, err
    return [" ".join(line.split()) for line in out.splitlines()]


def reason_for(name, lines):
    [line] = [line for line in lines if f" {name} " in line]
    return line.partition(f" {name} ")[2].partition(" ")[2]


def conversations():
    return {file.stem for file in session_files(Store().path)}


async def test_what_is_merged_goes_and_a_resume_runs_nothing(scripted):
    commands = {key: f"touch {key}" for key in ("in", "moved", "open", "out")} | {"idle": "true"}
    async with scripted(obey) as served:
        rows = await run_batch(commands)
        branches = {key: branch_of(row) for key, row in rows.items() if key != "idle"}
        await clean("out")
        assert (await cli("merge", "--batch", "night", "--into", "all", "--verify", "true"))[0] < 2
        commit_on(branches["moved"])
        git("worktree", "add", "--quiet", "../look", branches["open"])
        before = our_branches(), conversations()
        planned = await clean("--dry-run")
        assert (our_branches(), conversations()) == before
        lines = await clean()
        assert lines == [line.replace("would delete", "deleted") for line in planned]
        assert reason_for(branches["in"], lines) == "merged into all"
        assert reason_for(branches["moved"], lines) == "has moved since it was merged"
        assert reason_for(branches["open"], lines).startswith("checked out in")
        assert our_branches() == {branches["moved"], branches["open"]}
        assert conversations() == {rows["moved"]["id"], rows["open"]["id"]}
        await clean("open", code=1)
        assert branches["open"] in our_branches()
        calls = len(served.requests)
        resumed = await run_batch(commands, "--resume")
        assert (len(served.requests), resumed.keys()) == (calls, commands.keys())


async def test_unmerged_work_goes_only_by_its_whole_name(scripted):
    busy = f"git branch own; touch ignored; echo 2 > a.txt; git {IDENTITY} stash -q; touch new"
    async with scripted(obey):
        rows = await run_batch({"busy": busy, "b": "touch b", "c": "touch c"})
    branch, before = branch_of(rows["busy"]), our_branches()
    lines = await clean()
    assert [line.split()[:3] for line in lines[:4]] == [
        ["kept", "busy", name]
        for name in (branch, f"{branch}.stash-1", "own", rows["busy"]["changes"]["folder"])
    ]
    for wrong in (rows["b"]["id"][:6], "main", "own", ""):
        await clean("c", wrong, code=1)
    assert our_branches() == before
    lines = await clean("busy", rows["b"]["id"], branch_of(rows["c"]))
    assert (our_branches(), conversations()) == (set(), set())
    assert [line.split()[0] for line in lines] == ["deleted"] * 4 + ["kept"] * 2
    git("branch", "back", lines[0].split()[3])
    assert git("rev-parse", "back") == rows["busy"]["changes"]["commit"]
    assert Path(rows["busy"]["changes"]["folder"], "ignored").exists()


async def test_earlier_children_are_superseded_only_by_work_that_exists(scripted):
    keys = ("plain", "mine", "lost", "failed", "dropped")
    async with scripted(obey):
        old = await run_batch(dict.fromkeys(keys, "touch old"), "--verify", "! test -e bad")
        commands = dict.fromkeys(keys[:3], "touch new") | {"failed": "touch bad"}
        new = await run_batch(commands, "--verify", "! test -e bad", "--resume")
    commit_on(branch_of(old["mine"]))
    git("branch", "-D", branch_of(new["lost"]))
    assert not any(
        f"would delete plain {branch_of(old['plain'])}" in line
        for line in await clean("--dry-run", branch_of(new["plain"]))
    )
    lines = await clean()
    assert [reason_for(branch_of(old[key]), lines) for key in keys] == [
        "superseded",
        "superseded, but may have commits of yours",
        "not merged (completed)",
        "not merged (completed)",
        "not merged, and the input no longer has the row",
    ]
    assert [key for key in keys if old[key]["id"] not in conversations()] == ["plain"]
    assert [key for key in keys if branch_of(old[key]) not in our_branches()] == ["plain"]


async def test_a_rescued_branch_is_superseded_unless_it_has_moved(scripted):
    commands = {"a": "touch a", "b": "touch b"}
    async with scripted(obey):
        old = await run_batch(commands)
        with closing(sqlite3.connect(Store().path)) as store, store:  # As a kill would leave it.
            store.execute("DELETE FROM results")
        new = await run_batch(dict.fromkeys(commands, "touch new"), "--resume")
    commit_on(branch_of(old["b"]))
    await clean()
    assert our_branches() == {branch_of(old["b"]), *map(branch_of, new.values())}


async def test_a_revision_has_the_earlier_work_and_a_vain_resolution_goes_with_its_row(scripted):
    def script(request):
        if request.user_messages[1:] == ("More",) and len(request.tool_results) == 1:
            return bash("touch more")
        return obey(request)

    merge = ("merge", "--batch", "night", "--into", "all", "--verify", "true", "--resolve")
    async with scripted(script):
        rows = await run_batch({"left": "echo 1 > a.txt", "right": "echo 2 > a.txt"})
        assert (await cli("revise", "left", "More"))[0] == 0
        lines = await clean()
        assert (
            reason_for(branch_of(rows["left"]), lines) == "superseded, and part of the row's branch"
        )
        assert (await cli(*merge))[0] == 1
    await clean()
    assert len(our_branches()) == 2
    git("branch", "mine", branch_of(rows["right"]))
    await clean()
    assert (our_branches(), conversations()) == (set(), set())


async def test_retries_live_rows_and_several_repositories(scripted):
    sh(f"git init -q ../other; cd ../other; {COMMIT} Start --allow-empty")
    retries = Retries(1, on=["verify_failed"], delay=0)
    first = Task(
        "$ mktemp -p .",
        key="first",
        worktree=Worktree(),
        retries=retries,
        verify=["sh", "-c", 'test -e "$0" || ! touch "$0"', Path("../tried").absolute()],
        verify_tries=1,
    )
    second = Task("$ touch new", worktree=Worktree(), cwd="../other")
    async with (
        scripted(obey),
        open_supervisor(runner=PiFlags().runner(), store=Store()) as supervisor,
    ):
        async with supervisor.map([first, second], batch="night", ordered=True) as results:
            retried, other = [result async for result in results]
        git("-C", "../other", "merge", "--quiet", other.changes.branch)
        assert [line.split()[0] for line in await clean()] == ["deleted", "deleted", "kept"]
        assert git("-C", "../other", "branch", "--list", "nursery-agents/*") == ""
        assert (our_branches(), conversations()) == ({retried.changes.branch}, {retried.id})
        async with supervisor.map([Task("hang", key="first")], batch="night", resume=True):
            async with Store().watch() as changes:
                while len(await anext(changes)) < 3:
                    pass
            assert reason_for(retried.changes.branch, await clean("first", code=1)) == (
                "the row is running"
            )
    assert our_branches() == {retried.changes.branch}


async def test_a_branch_that_moves_during_the_cleaning_stays(scripted, monkeypatch):
    async with scripted(obey):
        [row] = (await run_batch({"a": "touch a"})).values()
    note_as_merged(row)

    async def move_and_delete(*arguments, delete=_cleaner.delete_refs):
        commit_on(branch_of(row))
        await delete(*arguments)

    monkeypatch.setattr(_cleaner, "delete_refs", move_and_delete)
    await clean(code=1)
    assert (our_branches(), conversations()) == ({branch_of(row)}, {row["id"]})


async def test_a_branch_in_a_submodule_outlasts_its_merged_row(scripted):
    sh(f"git init -q vendor; cd vendor; {COMMIT} Start --allow-empty; cd ..")
    commit_all("git submodule --quiet add ./vendor vendor")
    async with scripted(obey):
        [row] = (await run_batch({"fix": "touch vendor/fix.c"})).values()
    note_as_merged(row)
    deleted, kept = await clean("fix")
    assert (deleted.split()[0], our_branches()) == ("deleted", set())
    assert kept.startswith(f"kept fix vendor:refs/heads/{branch_of(row)} ")
    assert git("-C", "vendor", "rev-parse", branch_of(row)) == git("rev-parse", "all:vendor")
