"""`run --worktree`: where the work is, and how the user takes the work."""

import json
import re
from pathlib import Path

import pytest

from tests.command_line import cli
from tests.support import git, obey
from tests.workspace.support import sh, users_state

pytestmark = pytest.mark.usefixtures("repository")
EDIT = ("run", "$ echo edited >> b.txt", "--worktree", "--cwd", "sub")


async def test_the_printed_commands_review_merge_and_delete_the_branch(scripted):
    before = users_state()
    async with scripted(obey):
        code, out, err = await cli(*EDIT, "--verify", "grep edited b.txt", "--json")
    result = json.loads(out)
    branch = result["changes"]["branch"]
    assert (code, users_state()) == (0, before), err
    assert f"the work is on the branch {branch} (1 file, +1 -0)" in err
    assert "+edited" in (await cli("diff", result["id"]))[1]
    review, merge, delete = re.findall(r"^To \w+: +(.*)", err, re.MULTILINE)
    sh(f"{review} | grep +edited && {merge} && {delete}")
    assert "edited" in Path("sub/b.txt").read_text()
    assert git("branch", "--list", branch) == ""


async def test_work_that_fails_its_check_is_named_and_not_offered_for_a_merge(scripted):
    flags = ("--verify", "false", "--verify-tries", "1", "--retries", "1")
    async with scripted(obey):
        code, _, err = await cli(*EDIT, *flags, "--retry-on", "verify_failed")
    first, second = git("branch", "--list", "nursery-agents/*").split()
    assert (code, "To review" in err, "To merge" in err) == (1, True, False), err
    assert f"the work of attempt 1 is on the branch {first} " in err
    assert f"the unfinished work is on the branch {second} " in err


async def test_a_quiet_run_still_says_where_the_work_is(scripted):
    async with scripted(obey):
        _, _, err = await cli("run", "$ touch ignored new.txt", "--worktree", "--quiet")
        _, _, unchanged = await cli("run", "Look", "--worktree")
    branch, folder = err.splitlines()
    assert git("branch", "--list", "nursery-agents/*").strip() in branch
    assert Path(re.search("has files in (.*?): ", folder)[1], "ignored").exists()
    assert "there is no branch" in unchanged
