"""A worktree that goes on with the work of an earlier child."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import attrs
import pytest
import trio

from nursery_agents import Changes, Continued, Retries, Task, Worktree
from nursery_agents._supervisor import shared
from nursery_agents._workspace.worktrees import can_go_on_from, open_folder
from tests.support import bash, git, wait_for_orphans
from tests.workspace.marks import extended
from tests.workspace.support import (
    COMMIT,
    changed_files,
    commit_all,
    completed,
    leftovers,
    refs,
    sh,
    show,
    work,
)

pytestmark = pytest.mark.usefixtures("repository")


def open_on_top_of(changes, *arguments, **_):
    return open_folder(*arguments[:5], changes)


async def go_on(changes, *steps, **options):
    """Run shell commands on top of `changes`, which a test may have altered."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "open_folder", partial(open_on_top_of, changes))
        return await work(*steps, **options)


async def completed_on(changes, *steps, **options):
    result = await go_on(changes, *steps, **options)
    assert result.state == "completed", (result.error, result.output)
    return result.changes


async def refusal(changes, **options):
    result = await go_on(changes, "true", **options)
    assert (result.stop_reason, result.usage.turns) == ("worktree_error", 0)
    assert result.changes == changes
    return result.error


def commit_on(branch, script):
    sh(f"git checkout -q {branch}; {script}; git add -A; {COMMIT} users; git checkout -q main")


async def test_a_continued_task_goes_on_with_the_branch_in_the_same_subfolder(pi):
    def run_each_prompt_once(request):
        is_new = len(request.tool_results) < len(request.user_messages)
        return bash(request.user_messages[-1]) if is_new else "Done."

    async with pi.open(run_each_prompt_once) as (supervisor, _):
        first = await supervisor.run(Task("echo 1 >> b.txt", cwd="sub", worktree=Worktree()))
        commit_all("touch later")
        second = await supervisor.run(Task("echo 2 >> b.txt", context=Continued(first.id)))
        rules = {"worktree": Worktree(allow_paths=["new"]), "verify_tries": 1}
        third = await supervisor.run(Task("touch new", context=Continued(second.id), **rules))
    texts = [show(each.check().changes, "sub/b.txt") for each in (first, second)]
    assert texts == ["b\n1", "b\n1\n2"]
    assert "Undo the changes to: b.txt" in third.error
    assert third.changes.base == first.changes.base
    assert changed_files(third.changes) == ["sub/b.txt", "sub/new"]


async def test_each_child_adds_to_the_work_on_a_branch_of_its_own():
    first = await completed(f"echo 1 > one; git add .; {COMMIT} mine; echo 1 >> a.txt")
    commit_all("touch later")
    second = await completed_on(first, "test ! -e ../later; cat ../one >> b.txt", cwd="sub")
    third = await completed_on(second, 'test -z "$(git status --short)"', require_changes=True)
    assert (second.base, second.summary) == (first.base, "3 files, +3 -0")
    assert git("rev-parse", f"{second.commit}~") == first.commit
    assert attrs.evolve(third, branch=second.branch) == second
    all_three = {f"refs/heads/{each.branch}": each.commit for each in (first, second, third)}
    assert (refs(), leftovers()) == (all_three | {"refs/heads/main": git("rev-parse", "main")}, [])
    assert len(all_three) == 3


@pytest.mark.extended
async def test_without_earlier_changes_the_child_starts_from_the_earlier_base():
    first = await completed("true")
    commit_all("touch later")
    second = await completed_on(first, "test ! -e later; touch new")
    assert (second.base, changed_files(second)) == (first.base, ["new"])


async def test_a_branch_that_has_moved_or_gone():
    first = await completed("touch one")
    commit_on(first.branch, "touch users")
    second = await completed_on(first, "true")
    assert changed_files(second) == ["one", "users"]
    git("branch", "-D", first.branch, second.branch)
    third = await completed_on(first, "true")
    assert third.commit == first.commit
    sh(f"git branch -D {third.branch}; git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "the earlier work is gone" in await refusal(first)
    as_resumed = attrs.evolve(first, branch=None, commit=None, error="the branch has been deleted")
    assert "the earlier work is gone" in await refusal(as_resumed)
    assert (can_go_on_from(as_resumed), leftovers()) == (False, [])


async def test_each_attempt_starts_from_the_same_place():
    first = await completed("echo 1 >> a.txt")
    move = f'git -C "$NURSERY_AGENTS_CHECKOUT" branch -f {first.branch} main; false'
    retries = Retries(1, on=["verify_failed"], delay=0)
    result = await go_on(first, "echo 2 >> a.txt", verify=move, sandbox=False, retries=retries)
    assert [show(each.changes, "a.txt") for each in result.attempts] == ["a\n1\n2"] * 2


async def test_each_attempt_can_go_on_from_the_attempt_before(monkeypatch):
    def open_on_last_attempt(task, child_id, earlier, *others):
        return open_on_top_of(
            earlier[-1].changes if earlier else None, task, child_id, earlier, *others
        )

    monkeypatch.setattr(shared, "open_folder", open_on_last_attempt)
    retries = Retries(2, on=["verify_failed"], delay=0)
    result = await work("echo x >> a.txt", verify="false", retries=retries)
    assert show(result.changes, "a.txt") == "a\nx\nx\nx"


async def test_a_failed_set_up_passes_the_earlier_work_on():
    assert "the set-up failed" in await refusal(await completed("touch one"), setup="false")


async def test_a_forbidden_edit_of_the_earlier_child_fails_until_it_is_undone():
    first = await completed("echo 1 >> a.txt; touch sub/new")
    undo = f"git checkout {first.base} -- ../a.txt"
    result = await go_on(first, "true", undo, cwd="sub", allow_paths=["new"])
    assert f"Undo the changes to: ../a.txt. Changes count from {first.base}" in result.value
    assert changed_files(result.changes) == ["sub/new"]


@pytest.mark.extended
async def test_undoing_all_of_the_work_is_no_change():
    result = await go_on(await completed("touch one"), "rm one", require_changes=True)
    assert "requires a change" in result.error


@pytest.mark.parametrize("then", [extended("true"), f"git add -A; {COMMIT} mine"])
async def test_no_child_answers_for_what_only_the_set_up_changed(then):
    rules = {"setup": "echo built >> a.txt", "allow_paths": ["sub"]}
    first = await completed(f"touch sub/one; {then}", **rules)
    second = await completed_on(first, "true", **rules)
    assert second.commit == first.commit
    third = await completed_on(second, "touch sub/two", **rules)
    assert show(third, "a.txt") == "a\nbuilt"
    commit_on(third.branch, "echo users >> a.txt")
    assert "Undo the changes to: a.txt" in (await go_on(third, "true", **rules)).error


@pytest.mark.extended
async def test_the_set_ups_changes_are_not_the_change_that_is_required():
    first = await completed("true", setup="echo built > a.txt")
    result = await go_on(first, "true", setup="echo built > a.txt", require_changes=True)
    assert "requires a change" in result.error


async def test_the_set_up_neither_overwrites_nor_excuses_an_earlier_edit():
    setup = "echo built > a.txt"
    first = await completed("echo mine >> a.txt", setup=setup)
    result = await go_on(first, "true", setup=f"grep mine a.txt && {setup}", allow_paths=["sub"])
    assert "Undo the changes to: a.txt" in result.error
    assert show(result.changes, "a.txt") == "built\nmine"


@pytest.mark.extended
async def test_an_agents_own_message_does_not_pass_for_the_note_on_the_set_up():
    noted = await completed("true", setup="echo built > a.txt")
    first = await completed(
        f'echo 1 > a.txt; {COMMIT} "$(git log -1 --format=%B {noted.commit})" -a'
    )
    assert "Undo the changes to: a.txt" in (await go_on(first, "true", allow_paths=["sub"])).error


async def test_an_edit_that_a_check_puts_back_to_the_earlier_state_is_saved():
    first = await completed("echo 1 >> a.txt")
    second = await completed_on(first, "echo 2 >> a.txt", verify="git checkout a.txt")
    assert git("show", f"{second.branch}.before-check-1:a.txt") == "a\n1\n2"


async def test_secrets_are_sought_in_the_whole_work():
    env = {"DB_TOKEN": "made-up-token-91c4e07b55d2"}
    first = await completed(f"echo {env['DB_TOKEN']} > conf; echo 1 >> a.txt")
    result = await go_on(first, "true", "rm conf; echo $DB_TOKEN >> a.txt", env=env)
    assert "must not be committed: conf (DB_TOKEN)" in result.output
    assert (result.stop_reason, show(result.changes, "a.txt")) == ("verify_failed", "a\n1")
    assert not can_go_on_from(result.changes)


async def test_ignored_files_come_along_and_are_still_the_agents_own():
    first = await completed("mkdir sub/ignored; echo 1 > sub/ignored/x; ln -s nowhere ignored")
    assert can_go_on_from(first)
    second = await completed_on(
        first, "test -L ignored; echo 2 >> sub/ignored/x", verify="! find sub | grep -w x"
    )
    texts = [Path(each.folder, "sub/ignored/x").read_text() for each in (first, second)]
    assert (texts, second.kept) == (["1\n", "1\n2\n"], first.kept)
    shutil.rmtree(second.folder)
    assert "is gone" in await refusal(second)


@pytest.mark.extended
async def test_an_earlier_edit_of_a_copied_file_is_judged():
    sh("echo users > ignored")
    first = await completed("echo mine > ignored", copy=["ignored"])
    result = await go_on(first, "grep mine ignored", copy=["ignored"], allow_paths=["sub"])
    assert "Undo the changes to: ignored" in result.error


@pytest.mark.extended
async def test_kept_files_overwrite_neither_a_newer_commit_nor_the_target_of_a_link(tmp_path):
    first = await completed("touch one; echo old > ignored; mkdir sub/ignored; touch sub/ignored/x")
    commit_on(first.branch, "echo users > ignored; git add -f ignored")
    (tmp_path / "outside").mkdir()
    setup = f"ln -s {tmp_path}/outside sub/ignored"
    second = await completed_on(first, "test -e sub/ignored/x", setup=setup)
    assert (show(second, "ignored"), [*(tmp_path / "outside").iterdir()]) == ("users", [])


async def test_work_that_could_not_be_committed_is_refused_until_its_folder_is_gone():
    first = await completed("touch one ignored; git init -q inner")
    assert (first.folder in await refusal(first), can_go_on_from(first)) == (True, False)
    shutil.rmtree(first.folder)
    assert changed_files(await completed_on(first, "true")) == ["one"]


@pytest.mark.usefixtures("vendor")
async def test_work_in_submodules_goes_on_and_is_judged_file_by_file():
    first = await completed("echo fix > vendor/fix.c; echo deeper >> vendor/deep/deep.c")
    result = await go_on(first, "true", allow_paths=["vendor/fix.c"])
    assert "Undo the changes to: vendor/deep/deep.c. " in result.error
    second = result.changes
    ref = f"refs/heads/{second.branch}"
    assert (second.commit, second.refs) == (first.commit, (f"vendor/deep:{ref}", f"vendor:{ref}"))
    undo = "echo deep > vendor/deep/deep.c; echo more >> vendor/fix.c"
    third = await completed_on(second, undo, allow_paths=["vendor/fix.c"])
    sh(f"git merge -q {third.branch}; git submodule -q update --no-fetch --recursive vendor")
    assert sh("cat vendor/fix.c vendor/deep/deep.c").split() == ["fix", "more", "deep"]


@pytest.mark.usefixtures("vendor")
@pytest.mark.parametrize("setup", ["true", None])
@pytest.mark.extended
async def test_work_that_is_gone_from_a_submodule_is_refused(setup):
    first = await completed("echo fix > vendor/fix.c")
    sh(f"cd vendor; git branch -D {first.branch}; git gc -q --prune=now")
    assert "the earlier work is gone" in await refusal(first, setup=setup)


KILLED_PROGRAM = """
import cattrs, json, os, sys, trio
sys.path.append(sys.argv[1])
from tests.workspace.test_earlier_work import Changes, go_on
async def die(work):
    os._exit(9)
trio.run(lambda: go_on(cattrs.structure(json.loads(sys.argv[2]), Changes), "touch two", verify=die))
"""


@pytest.mark.usefixtures("orphanage")
@pytest.mark.extended
async def test_a_rescue_saves_the_work_on_top_of_the_earlier_work():
    first = await completed("touch one")
    fields = json.dumps(attrs.asdict(first))
    argv = [sys.executable, "-c", KILLED_PROGRAM, Path(__file__).parents[2], fields]
    assert (await trio.run_process(argv, stdin=subprocess.DEVNULL, check=False)).returncode == 9
    await trio.to_thread.run_sync(wait_for_orphans)
    await completed("true")
    [rescued] = refs().keys() - {"refs/heads/main", f"refs/heads/{first.branch}"}
    assert changed_files(Changes(base=first.base, commit=rescued)) == ["one", "two"]
    assert (git("rev-parse", f"{rescued}~"), leftovers()) == (first.commit, [])
