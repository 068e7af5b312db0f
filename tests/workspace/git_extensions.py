"""Worktrees with Git LFS and git-crypt, which must be on PATH. Run by `make test-git`."""

from pathlib import Path

import pytest

from tests.support import git
from tests.workspace.support import COMMIT, commit_all, leftovers, sh, show, users_state, work

pytestmark = pytest.mark.usefixtures("repository")


async def test_large_files_are_there_and_come_back_with_no_server():
    commit_all("git lfs install --local; git lfs track '*.bin'; echo old > old.bin")
    before = users_state()
    result = await work(
        f"cat old.bin; rm old.bin; git checkout -q old.bin; cat old.bin; echo first > new.bin; "
        f"git add .; {COMMIT} first; echo second > new.bin; git lfs prune >/dev/null 2>&1 || true",
        verify="grep second new.bin",
    )
    changes = result.changes
    assert (result.value, leftovers(), users_state()) == ("old\nold\n", [], before)
    assert show(changes, "new.bin").startswith("version https://git-lfs")
    for name, text in ((f"{changes.branch}~", "first\n"), (changes.branch, "second\n")):
        git("checkout", "-q", name)
        assert Path("new.bin").read_text() == text


async def test_a_secret_in_a_large_file_is_found_and_stays_out_of_the_users_store(monkeypatch):
    monkeypatch.setenv("DB_TOKEN", token := "made-up-token-91c4e07b55d2")
    commit_all("git lfs install --local; git lfs track '*.bin'")
    result = await work("echo $DB_TOKEN > new.bin", "echo mended > new.bin")
    assert "must not be committed: new.bin (DB_TOKEN)" in result.value
    stored = [file.read_text() for file in Path(".git/lfs/objects").rglob("*") if file.is_file()]
    assert ("mended\n" in stored, f"{token}\n" in stored) == (True, False)


async def test_an_unlocked_git_crypt_repository_works_and_gets_ciphertext():
    commit_all(
        "git-crypt init; echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes; "
        "echo old > old.key"
    )
    result = await work(
        f"cat old.key; git status --short; echo one > one.key; git add .; {COMMIT} one; "
        "echo two > two.key"
    )
    branch = result.changes.branch
    assert (result.value, leftovers()) == ("old\n", [])
    for name in ("one.key", "two.key"):
        assert sh(f"git cat-file blob {branch}:{name} | head -c 9 | tail -c 8") == "GITCRYPT"
    git("checkout", "-q", branch)
    assert Path("two.key").read_text() == "two\n"
