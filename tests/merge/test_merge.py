import os
import shlex
from pathlib import Path

import pytest
import trio

from nursery_agents import (
    Continued,
    MergeError,
    SupervisorClosedError,
    Task,
    Timeouts,
    Worktree,
    merge,
    open_supervisor,
)
from nursery_agents._values.context import state_folder
from nursery_agents.store import Store
from nursery_agents.testing import ScriptedRunner
from tests.merge.support import keys, night, reasons, row, subjects, text_of
from tests.support import alive, git, open_fifo
from tests.workspace.support import COMMIT, IDENTITY, commit_all, leftovers, refs, sh, users_state

pytestmark = pytest.mark.usefixtures("repository")
TWO = {"one": "echo 1 > 1.txt", "two": "echo 2 > 2.txt"}


def in_users_repository(command):
    """Return a check that runs a git command of the user's, and only once rows are merged."""
    return f'test ! -e 1.txt || git -C "$NURSERY_AGENTS_CHECKOUT" {command}'


def edit_branch(result, script):
    folder = shlex.quote(str(Path("../by-hand").absolute()))
    sh(f"git worktree add -q {folder} {result.changes.branch}; (cd {folder}; {script})")
    sh(f"git worktree remove {folder}")


async def test_each_row_has_one_commit_and_nothing_of_the_users_is_touched():
    rows = {
        "one": f"echo 1 > 1.txt; git add .; {COMMIT} first; echo 11 >> 1.txt",
        "two\nlines": "git mv a.txt moved.txt",
        "idle": "true",
        "follows the move": "echo more >> a.txt",
        "edits": "echo more >> sub/b.txt",
        "twin": "echo more >> ./sub/b.txt",
    }
    sh("echo unsaved >> a.txt; echo new > untracked")
    async with night(rows) as (supervisor, results):
        before, refs_before = users_state(), refs()
        merged = await merge(supervisor, results, into="all", verify="test ! -e untracked")
        assert (merged.included, merged.left_out, merged.checks) == (tuple(results), (), 2)
        assert subjects() == ["one", "two lines", "follows the move", "edits", "twin"]
        assert (text_of("1.txt"), text_of("moved.txt")) == ("1\n11", "a\nmore")
        assert results[0].changes.commit in git("log", "-1", "--format=%b", "all~4")
        assert refs() == {**refs_before, "refs/heads/all": merged.commit}
        assert (users_state(), leftovers(), git("fsck", "--no-dangling")) == (before, [], "")

        again = await merge(supervisor, results, into="all", verify="true")
        assert (again.commit, again.included, again.checks) == (merged.commit, tuple(results), 1)
        with pytest.raises(MergeError, match="all fails the check"):
            await merge(supervisor, results, into="all", verify="false")


async def test_each_row_that_is_left_out_has_its_reason():
    rows = [
        row("first", "echo first > a.txt; touch x"),
        row("conflicts", "echo second > a.txt"),
        row("bad", "touch bad"),
        row("with first", "touch y"),
        row("failed", "touch f", verify="false", verify_tries=1),
        row("deleted", "touch d"),
        row("markers", "printf '<<<<<<< ours\\n=======\\n>>>>>>> theirs\\n' > m.txt"),
        row("heading", "printf 'License\\n=======\\n' > h.rst"),
    ]
    verify = "test ! -e bad || echo it is bad; test ! -e bad && ! ls x y 2>/dev/null"
    async with night(rows) as (supervisor, results):
        git("branch", "-D", results[5].changes.branch)
        merged = await merge(supervisor, results, into="all", verify=verify)
    assert keys(merged.included) == subjects() == ["first", "heading"]
    conflicts, bad, pair, *_ = merged.left_out
    assert reasons(merged) == {
        "conflicts": "conflict",
        "bad": "check_failed",
        "with first": "check_failed",
        "failed": "not_completed",
        "deleted": "no_branch",
        "markers": "conflict",
    }
    assert (conflicts.files, conflicts.others) == (("a.txt",), ("first",))
    assert ("it is bad" in bad.detail, bad.others, pair.others) == (True, (), ("first",))


async def test_a_file_about_conflict_markers_is_exempt_by_gits_attribute():
    commit_all("echo '*.md conflict-marker-size=32' > .gitattributes")
    async with night({"guide": "echo '<<<<<<< HEAD' > guide.md"}) as (supervisor, results):
        assert not (await merge(supervisor, results, into="all", verify="true")).left_out


async def test_a_row_that_passes_only_once_the_check_has_edited_it_is_left_out():
    verify = "date +%N > sub/b.txt; sed -i /ugly/d a.txt"
    async with night({**TWO, "ugly": "echo ugly >> a.txt"}) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify=verify)
    assert (reasons(merged), subjects()) == ({"ugly": "check_failed"}, ["one", "two"])
    assert merged.left_out[0].detail.endswith("after it had changed: a.txt")


async def test_a_base_that_fails_blames_no_row_but_rows_may_mend_it():
    async with night({**TWO, "idle": "true"}) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="pytset")
        assert ([*reasons(merged).values()], merged.checks) == (["base_failed"] * 3, 2)
        assert "pytset" in merged.left_out[0].detail
        assert (merged.commit, "refs/heads/all" in refs()) == (None, False)
        merged = await merge(supervisor, results, into="all", verify="cat 1.txt 2.txt")
        assert (merged.included, subjects()) == (tuple(results), ["one", "two"])


async def test_a_branch_that_must_not_move_is_refused_before_any_check(tmp_path):
    sh("git worktree add -q -b linked ../linked; git worktree add -q -b rebased ../rebased")
    sh(f"cd ../rebased; {COMMIT} x --allow-empty; git {IDENTITY} rebase -q -x false HEAD~ || true")
    sh("git tag v1; git branch fix/one; git symbolic-ref refs/heads/alias refs/heads/main")
    problems = {
        "main": "checked out",
        "linked": "checked out in .*linked",
        "rebased": "checked out in .*rebased",
        "Main": "in the way",
        "fix": "in the way",
        "alias": "only stands for",
        "nursery-agents": "kept for",
        "v1": "mistaken for refs/tags/v1",
        "a b": "not a name",
        "--all": "not a name",
        "HEAD": "not a name",
    }
    async with night({"one": "touch 1.txt"}) as (supervisor, results):
        before = refs()
        for into, problem in problems.items():
            with pytest.raises(MergeError, match=problem):
                await merge(supervisor, results, into=into, verify=["touch", tmp_path / "ran"])
    assert (refs(), (tmp_path / "ran").exists()) == (before, False)


async def test_a_branch_that_somebody_moves_or_checks_out_meanwhile_is_left_alone():
    async with night(TWO, sandbox=False) as (supervisor, results):  # The check plays somebody.
        commit_all("echo later > later.txt")
        verify = in_users_repository("branch -f all main")
        with pytest.raises(MergeError, match="somebody else has moved"):
            await merge(supervisor, results, into="all", verify=verify)
        with pytest.raises(MergeError, match="checked out"):
            await merge(supervisor, results, into="all", verify=in_users_repository("switch all"))
        assert subjects() == []
        git("switch", "-q", "main")
        await merge(supervisor, results, into="all", verify="test -e later.txt")
        assert subjects() == ["one", "two"]


async def test_only_a_rows_own_work_goes_into_a_branch_that_lacks_its_base():
    git("branch", "release")
    commit_all("touch unreleased")
    async with night(TWO) as (supervisor, results):
        await merge(supervisor, results, into="release", verify="true")
    assert git("diff", "--name-only", "main~", "release").split() == ["1.txt", "2.txt"]


async def test_a_branch_that_has_moved_since_brings_what_is_new():
    async with night({**TWO, "by hand": "touch 3.txt"}) as (supervisor, results):
        git("branch", "all", results[2].changes.branch)
        await merge(supervisor, results, into="all", verify="true")
        edit_branch(results[0], f"echo grown > 1.txt; {COMMIT} grown -a")
        edit_branch(results[1], f"echo amended > 2.txt; {COMMIT} amended -a --amend")
        git("branch", "-D", results[2].changes.branch)
        merged = await merge(supervisor, results, into="all", verify="true")
    assert merged.included == tuple(results)
    assert subjects()[1:] == ["one", "two", "one", "two"]
    assert (text_of("1.txt"), text_of("2.txt")) == ("grown", "amended")


async def test_what_a_continued_child_has_undone_stays_undone():
    first = "touch junk; echo debug > a.txt"
    returns = {first: ["rm junk; git checkout main a.txt; touch new"]}
    async with night({"first": first}, returns) as (supervisor, (earlier,)):
        tidy = await supervisor.run(Task("Tidy up", key="tidy", context=Continued(earlier.id)))
        returns[first] = ["touch other"]
        other = await supervisor.run(Task("More", key="other", context=Continued(earlier.id)))
        results = (tidy, earlier, other)
        for _ in range(2):
            assert (await merge(supervisor, results, into="all", verify="true")).included == results
        merged = await merge(supervisor, results[:2], into="none", verify="test ! -e new")
    assert subjects() == ["tidy", "other"]
    assert git("diff", "--name-only", "main", "all").split() == ["new", "other"]
    assert reasons(merged) == {"tidy": "check_failed", "first": "check_failed"}


async def test_the_check_has_the_rows_folder_set_up_and_environment_afresh(monkeypatch):
    monkeypatch.setenv("PROD_URL", "prod")
    sh("echo copied > sub/ignored")
    worktree = Worktree(copy=["ignored"], setup="touch made")
    env = {"DB": "test", "DB_TOKEN": "hunter2-hunter2", "PROD_URL": None}
    rows = [row(key, f"touch {key}", worktree, cwd="sub", env=env) for key in ("good", "bad")]
    verify = (
        'echo $DB_TOKEN; test "$DB $PROD_URL" = "test " && cat ignored made b.txt '
        "&& mkdir built && test ! -e bad"
    )
    async with night(rows, store="../store.db") as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify=verify)
    assert reasons(merged) == {"bad": "check_failed"}
    assert "hunter2" not in merged.left_out[0].detail

    stored = await Store("../store.db").results(batch="default")
    async with open_supervisor(runner=ScriptedRunner()) as supervisor:
        with pytest.raises(MergeError, match=r"not stored: DB, DB_TOKEN\. "):
            await merge(supervisor, stored, into="again", verify=verify)
        given = {"DB": "test", "DB_TOKEN": "another"}
        merged = await merge(supervisor, stored, into="again", verify=verify, env=given)
    assert reasons(merged) == {"bad": "check_failed"}


async def test_a_check_that_hangs_fails_and_leaves_no_process(clock, tmp_path):
    verify = f"test ! -e 2.txt || {{ echo $$ > {tmp_path}/started; exec sleep 999; }}"
    pids = []

    async def skip_each_hang():
        async for data in started:
            pids.append(int(data))
            clock.jump(500)

    async with (
        open_fifo(tmp_path / "started") as started,
        night(TWO, timeouts=Timeouts(run=400)) as (supervisor, results),
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(skip_each_hang)
        merged = await merge(supervisor, results, into="all", verify=verify)
        nursery.cancel_scope.cancel()
    assert reasons(merged) == {"two": "check_failed"}
    assert "did not end within 400 s" in merged.left_out[0].detail
    assert pids
    assert not any(map(alive, pids))


async def test_a_shutdown_ends_the_check_and_a_second_merge_is_refused_meanwhile(tmp_path):
    async def first():
        with pytest.raises(SupervisorClosedError):
            await merge(supervisor, results, into="all", verify=verify)

    verify = f"echo $$ > {tmp_path}/started; exec sleep 999"
    async with open_fifo(tmp_path / "started") as started, night(TWO) as (supervisor, results):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(first)
            pid = int(await started.receive_some())
            with pytest.raises(MergeError, match=f"process {os.getpid()} is merging"):
                await merge(supervisor, results, into="all", verify="true")
            supervisor.shutdown()
        assert (alive(pid), leftovers()) == (False, [])


async def test_the_lock_of_a_git_that_was_killed_as_it_moved_the_branch_is_broken():
    async with night(TWO) as (supervisor, results):
        await merge(supervisor, results[:1], into="all", verify="true")
        (lock,) = state_folder().glob("merges/*.lock")
        lock.with_suffix("").touch()
        Path(".git/refs/heads/all.lock").touch()
        await merge(supervisor, results, into="all", verify="true")
    assert subjects() == ["one", "two"]


async def test_each_repository_gets_the_branch():
    sh("git clone -q . ../other; git worktree add -q --detach ../linked")
    folders = {"here": ".", "there": "../other", "linked": "../linked"}
    rows = [row(key, f"touch {key}", cwd=folder) for key, folder in folders.items()]
    async with night(rows) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true")
    assert (merged.commit, merged.checks, subjects()) == (None, 4, ["here", "linked"])
    other = str(Path("../other").resolve())
    assert merged.commits[other] == git("-C", other, "rev-parse", "all")
    assert git("-C", other, "log", "-1", "--format=%s", "all") == "there"
