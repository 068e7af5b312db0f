"""In the user's own checkout, a sandboxed agent can commit, but change no hook and no config."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from nursery_agents import Sandbox, StopReason, Task
from nursery_agents.process.sandbox.git_config import read_settings
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import git, run_one
from tests.workspace.conftest import vendor  # noqa: F401
from tests.workspace.support import COMMIT, SHELL_AGENT, commit_all, sh

pytestmark = pytest.mark.usefixtures("repository")


async def run(step, **fields):
    return await run_one(SHELL_AGENT, Task(json.dumps([step]), **fields))


async def changeable(files=(), folders=(), first="true", **fields):
    """Return the files to which an agent can add, and the folders that it can rename."""
    result = await run(
        f"{first}\nexec 2>/dev/null\n"
        f"for f in {' '.join(files)}; do\n"
        "  if mkdir -p $(dirname $f) && { printf '' >> $f || rm $f; }; then echo $f; fi\n"
        "done\n"
        f"for f in {' '.join(folders)}; do if mv $f $f-; then mv $f- $f; echo $f; fi; done\n"
        "echo end",
        **fields,
    )
    return result.check().output.split()[:-1]


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
@pytest.mark.usefixtures("vendor")
async def test_all_that_names_a_program_for_git_is_read_only(sandbox):
    commit_all("mkdir scripts .husky .husky/_; touch scripts/hook .husky/pre-commit shared")
    sh(
        "rm -r .git/hooks; git config core.hooksPath .husky/_\n"
        "git config include.path ../shared; git config 'includeIf.onbranch:x.path' ../missing\n"
        "git config extensions.worktreeConfig true; git worktree add -q --detach linked\n"
        "ln -s ../../../../scripts/hook .git/modules/vendor/hooks/pre-push"
    )
    files = [
        *(".git/config", ".git/hooks/pre-commit", ".git/config.worktree", "shared", "missing"),
        *(".husky/_/pre-commit", ".husky/pre-commit", "scripts/hook", "linked/.git"),
        *(".git/worktrees/linked/commondir", ".git/worktrees/linked/config.worktree"),
        *("vendor/.git", ".git/modules/vendor/config", ".git/modules/vendor/hooks/pre-commit"),
        *("vendor/deep/.git", ".git/modules/vendor/modules/deep/config"),
        ".git/modules/unused/config",
    ]
    folders = [".git", ".git/modules", ".git/modules/vendor", "vendor", ".husky", "scripts"]
    commit = f"echo new > a.txt; git stash -q; git stash pop -q; {COMMIT} own a.txt"
    changed = await changeable(files, folders, commit, sandbox=sandbox)
    assert changed == ([] if sandbox else [*files, *folders])
    assert git("log", "-1", "--format=%s") == "own"


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_so_is_it_from_a_subfolder_and_in_the_folders_of_write(sandbox):
    sh(
        "git config core.hooksPath sub/hooks; git init -q ../other; git init -q ../many/one\n"
        "git init -q --bare ../bare"
    )
    files = ["hooks/pre-commit", "../.git/config", "../../other/.git/config"]
    files += ["../../many/one/.git/hooks/pre-commit", "../../bare/hooks/update"]
    write = ["../.git", "../../other", "../../many", "../../bare"]
    free = [f"{folder}/new" for folder in write]
    changed = await changeable([*files, *free], cwd="sub", sandbox=sandbox and Sandbox(write=write))
    assert changed == (free if sandbox else [*files, *free])


@NEEDS_BUBBLEWRAP
async def test_in_a_linked_checkout_git_reads_and_commits_once_write_has_the_repository():
    common = Path(".git").absolute()
    git("worktree", "add", "-q", "--detach", "../linked")
    os.chdir("../linked")
    assert await changeable([".git"], first="git status --short", sandbox=Sandbox()) == []
    (await run(f"{COMMIT} own --allow-empty", sandbox=Sandbox(write=[common]))).check()
    assert git("log", "-1", "--format=%s") == "own"


@NEEDS_BUBBLEWRAP
async def test_a_link_in_the_place_of_the_hooks_is_refused():
    sh("rm -r .git/hooks; ln -s ../sub .git/hooks")
    result = await run("true", sandbox=Sandbox())
    assert (result.stop_reason, "through the link" in result.error) == (
        StopReason.SPAWN_ERROR,
        True,
    )


def test_a_config_file_is_read_as_git_reads_it():
    Path("config").write_bytes(
        b'\xef\xbb\xbf# [no]\n[Core] HooksPath = "a #b" c ; d\r\n\tflag\n; x = y\n'
        b'[includeIf "gitdir:~/a]\\"b/"]\n\tpath = one\\\ntwo\\t\\\\\\"\n'
        b"[alias]\n\tx = !echo [include] path = no\n[old.style]\nkey=\n"
    )
    listing = subprocess.check_output(["git", "config", "-f", "config", "-z", "--list"], text=True)
    entries = (each.partition("\n") for each in listing.split("\0") if "\n" in each)
    expected = [(f"{n.split('.')[0]}.{n.split('.')[-1]}", value) for n, _, value in entries]
    assert ([*read_settings(Path("config"))], len(expected)) == (expected, 4)
