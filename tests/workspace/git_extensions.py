"""Worktrees with Git LFS and git-crypt, which must be on PATH. Run by `make test-git`."""

from pathlib import Path

import pytest

from nursery_agents import Sandbox
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.sandbox.test_git_in_worktree import delegate
from tests.support import git
from tests.workspace.support import (
    COMMIT,
    commit_all,
    completed,
    job,
    leftovers,
    sh,
    show,
    users_state,
    work,
)

pytestmark = pytest.mark.usefixtures("repository")
GUARDS = pytest.mark.parametrize(
    "sandbox", [None, pytest.param(Sandbox(), marks=NEEDS_BUBBLEWRAP)], ids=["default", "whole"]
)


@GUARDS
async def test_large_files_are_there_and_come_back_with_no_server(sandbox):
    commit_all("git lfs install --local; git lfs track '*.bin'; echo old > old.bin")
    before = users_state()
    result = await work(
        f"cat old.bin; rm old.bin; git checkout -q old.bin; cat old.bin; echo first > new.bin; "
        f"git add .; {COMMIT} first; echo second > new.bin; git lfs prune >/dev/null 2>&1 || true",
        verify="grep second new.bin",
        sandbox=sandbox,
    )
    changes = result.changes
    assert (result.value, leftovers(), users_state()) == ("old\nold\n", [], before)
    assert show(changes, "new.bin").startswith("version https://git-lfs")
    for name, text in ((f"{changes.branch}~", "first\n"), (changes.branch, "second\n")):
        git("checkout", "-q", name)
        assert Path("new.bin").read_text() == text


@GUARDS
async def test_large_files_reach_a_subagents_worktree_and_a_later_task(sandbox):
    commit_all("git lfs install --local; git lfs track '*.bin'; echo old > old.bin")
    parent, subagent = await delegate(
        f"echo parent > parent.bin; git add .; {COMMIT} parent",
        job("cat old.bin parent.bin > both.bin"),
        sandbox=sandbox,
    )
    assert parent.check().changes.refs == (f"refs/heads/{subagent.check().changes.branch}",)
    result = await work("cat old.bin both.bin", base=subagent.changes.branch, sandbox=sandbox)
    assert result.value == "old\nold\nparent\n"


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("sandbox", [Sandbox(), False], ids=["on", "off"])
async def test_an_agents_lfsconfig_fetches_nothing_from_a_hidden_repository(sandbox, tmp_path):
    commit_all("git lfs install --local; git lfs track '*.bin'")
    git("remote", "add", "origin", str(tmp_path / "gone"))
    pointer = sh(
        "git init -q ../hidden; cd ../hidden; git lfs install --local >/dev/null\n"
        "echo private | git lfs clean"
    )
    changes = await completed(
        f"git config -f .lfsconfig lfs.url file://{tmp_path}/hidden/.git\n"
        f"echo '{pointer}' > taken.bin",
        sandbox=sandbox,
    )
    result = await work("cat taken.bin", base=changes.branch, sandbox=sandbox)
    assert (result.output == "private\n") == (sandbox is False), result.error


@GUARDS
async def test_a_secret_in_a_large_file_is_found_and_stays_out_of_the_users_store(sandbox):
    token = "made-up-token-91c4e07b55d2"
    commit_all("git lfs install --local; git lfs track '*.bin'")
    result = await work(
        "echo $DB_TOKEN > new.bin",
        "echo mended > new.bin",
        env={"DB_TOKEN": token},
        sandbox=sandbox,
    )
    assert "must not be committed: new.bin (DB_TOKEN)" in result.value
    stored = [file.read_text() for file in Path(".git/lfs/objects").rglob("*") if file.is_file()]
    assert ("mended\n" in stored, f"{token}\n" in stored) == (True, False)


@GUARDS
async def test_an_unlocked_git_crypt_repository_works_and_gets_ciphertext(sandbox):
    commit_all(
        "git-crypt init; echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes; "
        "echo old > old.key"
    )
    result = await work(
        f"cat old.key; git status --short; echo one > one.key; git add .; {COMMIT} one; "
        "echo two > two.key",
        sandbox=sandbox,
    )
    branch = result.changes.branch
    assert (result.value, leftovers()) == ("old\n", [])
    for name in ("one.key", "two.key"):
        assert sh(f"git cat-file blob {branch}:{name} | head -c 9 | tail -c 8") == "GITCRYPT"
    git("checkout", "-q", branch)
    assert Path("two.key").read_text() == "two\n"
