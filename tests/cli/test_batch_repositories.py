"""A glob whose files are in several repositories."""

import shlex
from pathlib import Path

import pytest

from nursery_agents.store import Store
from tests.command_line import cli, results
from tests.support import git, obey
from tests.workspace.support import COMMIT, commit_all, sh

EDIT = ("--prompt", "$ echo edited >> {path}", "--verify", "grep edited {path}", "--worktree")
GLOB = ("--glob", "repos/*/src/**/*.py")


def make_repository(folder):
    sh(
        f"mkdir -p {folder}/src; cd {folder}; echo {Path(folder).name} > src/x.py; "
        f"git init -qb trunk; git add .; {COMMIT} Start"
    )


async def planned(*flags):
    """Return each task's folder, if it is not the current folder, and its path."""
    code, out, err = await cli("batch", "--dry-run", "--worktree", "--prompt", "{path}", *flags)
    assert code == 0, err
    tasks = results(out)
    return [(Path(task.get("cwd", "")).name, task["prompt"]) for task in tasks]


@pytest.mark.parametrize("is_in_repository", [False, True])
async def test_each_row_has_a_worktree_of_its_own_repository(scripted, is_in_repository):
    if is_in_repository:
        git("init", "-q")  # It has no commit, and no branch `trunk`.
    for name in "ab":
        make_repository(f"repos/{name}")
    command = ("batch", *GLOB, *EDIT, "--base", "trunk", "--ordered", "--name", "my night")
    async with scripted(obey) as served:
        await cli(*command, "--first", "1")
        code, out, err = await cli(*command, "--resume", "--store", str(Store().path))
    assert (code, len(served.requests)) == (0, 4), err
    for name, line in zip("ab", results(out), strict=True):
        assert line["task"]["row_name"] == line["input"]["path"] == f"repos/{name}/src/x.py"
        on_branch = git("-C", f"repos/{name}", "show", f"{line['changes']['branch']}:src/x.py")
        assert (on_branch, git("-C", f"repos/{name}", "status", "-s")) == (f"{name}\nedited", "")
    which = f"--batch 'my night' --store {shlex.quote(str(Store().path))}"
    assert err.splitlines()[-2:] == [
        f"To review: nursery-agents diff {which} --stat",
        f"To merge:  nursery-agents merge {which} --into BRANCH --verify CMD",
    ]


async def test_a_file_that_agents_could_not_work_on_is_named_as_the_glob_matched_it():
    make_repository("repos/a")
    sh("mkdir -p repos/plain/src; touch repos/plain/src/x.py; echo more >> repos/a/src/x.py")
    code, _, err = await cli("batch", *GLOB, *EDIT)
    assert (code, "none has repos/plain/src/x.py" in err) == (2, True)
    code, _, err = await cli("batch", *GLOB, *EDIT, "--exclude", "plain")
    assert (code, "uncommitted edits to repos/a/src/x.py" in err) == (2, True)


@pytest.mark.usefixtures("repository")
async def test_a_file_that_the_folders_own_repository_serves_stays_with_it():
    commit_all("mkdir -p repos/tracked/src; touch repos/tracked/src/x.py")
    make_repository("repos/submodule")
    commit_all()
    for folder in ("repos/tracked", "repos/copied", "repos/nested", "../outside"):
        make_repository(folder)
    flags = ("--glob", "../outside/src/*.py", "--base", "HEAD")
    assert await planned(*GLOB, *flags, "--exclude", "copied") == [
        ("nested", "src/x.py"),
        ("", "repos/submodule/src/x.py"),
        ("", "repos/tracked/src/x.py"),
        ("outside", "src/x.py"),
    ]
    assert await planned(*flags) == [("", str(Path("../outside/src/x.py").resolve()))]
    copied = await planned("--glob", "repos/copied/src/*.py", "--copy", "{path}")
    assert copied == [("", "repos/copied/src/x.py")]


async def test_a_file_in_a_submodule_or_behind_a_link_goes_to_the_repository_around_it():
    make_repository("a/vendor")
    make_repository("a")
    Path("link").symlink_to("a/src")
    globs = ("--glob", "a/vendor/src/*.py", "--glob", "link/*.py")
    assert await planned(*globs) == [("a", "vendor/src/x.py"), ("a", "src/x.py")]
