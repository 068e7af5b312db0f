"""In a sandboxed worktree git works as usual, for the agent and for us."""

import os
from pathlib import Path

import pytest

from nursery_agents import Sandbox, open_supervisor
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import git
from tests.workspace.conftest import vendor  # noqa: F401
from tests.workspace.support import (
    COMMIT,
    SHELL_AGENT,
    changed_files,
    commit_all,
    completed,
    job,
    leftovers,
    sh,
    show,
    users_state,
    work,
)

pytestmark = [NEEDS_BUBBLEWRAP, pytest.mark.usefixtures("repository")]
GUARDS = pytest.mark.parametrize(
    "sandbox", [Sandbox(), pytest.param(None, marks=pytest.mark.extended)], ids=["whole", "default"]
)


async def test_an_agent_commits_stashes_and_rebases_with_the_users_identity_and_hooks(
    tmp_path, monkeypatch
):
    """All the user's files lie in the temporary folder, which is otherwise out of sight."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "global"))
    sh(
        "mkdir ../hooks ../settings; git config -f ../settings/me user.name Me\n"
        "git config -f ../settings/me user.email me@localhost\n"
        'git config --global "includeIf.gitdir:$PWD/.path" settings/me\n'
        'git config --global core.hooksPath "$(cd ../hooks; pwd)"\n'
        "git config --global commit.gpgSign true; git config tag.gpgSign true\n"
        "git config --global gpg.program false\n"
        "printf '#!/bin/sh\\necho hooked >> $1' > ../hooks/commit-msg; chmod +x ../hooks/*"
    )
    before = users_state(), (tmp_path / "global").read_text()
    changes = await completed(
        "ours=$(git branch --show-current); git config --global alias.save 'commit -qam'\n"
        "git checkout -qb side; echo side > sub/b.txt; git save side; git tag -m one v1\n"
        "git checkout -q $ours; echo own > a.txt; git stash -q; git stash pop -q; git save own\n"
        "git rebase -q side; git gc -q; touch later",
        sandbox=Sandbox(),
    )
    log = git("log", "-3", "--format=%an: %s", changes.branch).splitlines()
    assert log[1:] == ["Me: own hooked", "Me: side hooked"]
    assert log[0].startswith("Me: Work of agent")
    assert changed_files(changes) == ["a.txt", "later", "sub/b.txt"]
    assert (changes.refs, leftovers()) == (("refs/heads/side", "refs/tags/v1"), [])
    assert (users_state(), (tmp_path / "global").read_text()) == before


async def test_tracked_files_that_are_hidden_stay_as_they_are():
    changes = await completed(
        f"test ! -e sub/b.txt; ! cat a.txt; touch new; git add --all; {COMMIT} own",
        sandbox=Sandbox(hide=["a.txt", "sub"]),
    )
    assert (changed_files(changes), git("log", "-1", "--format=%s", changes.branch)) == (
        ["new"],
        "own",
    )


async def test_a_sandbox_that_hides_a_config_file_of_git_is_refused():
    sh("touch ../local; git config include.path ../../local")
    result = await work("touch new", sandbox=Sandbox(hide=["../local"]))
    assert (result.usage.cost, leftovers()) == (0, [])
    assert "which git needs" in result.error


@GUARDS
@pytest.mark.usefixtures("vendor")
async def test_work_in_a_submodule_comes_back(sandbox):
    changes = await completed(
        f"cd vendor; echo new >> lib.c; {COMMIT} own -a; echo new >> deep/deep.c", sandbox=sandbox
    )
    assert git("-C", "vendor", "show", f"{changes.branch}:lib.c") == "lib\nnew"
    assert git("-C", "vendor/deep", "show", f"{changes.branch}:deep.c") == "deep\nnew"


@GUARDS
@pytest.mark.parametrize(
    "clone",
    [
        "git worktree add -q --detach ../other",
        "git clone -q --shared . ../other",
        "git config uploadpack.allowFilter true\n"
        'git clone -q --sparse --filter=blob:none "file://$PWD" ../other',
    ],
    ids=["linked", "borrowing", "sparse and partial"],
)
async def test_other_kinds_of_checkout_work(clone, sandbox):
    sh(clone)
    os.chdir("../other")
    changes = await completed(
        f"git status --short; echo new >> a.txt; {COMMIT} own -a; touch new", sandbox=sandbox
    )
    assert (changed_files(changes), show(changes, "a.txt")) == (["a.txt", "new"], "a\nnew")


async def delegate(parents_step, subagent, **fields):
    """Run a subagent once its parent has run a shell command. Return both results."""
    results = []

    async def verify(work):
        results.append(await supervisor.run(subagent))

    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        parent = await supervisor.run(job(parents_step, verify=verify, **fields))
    return parent, *results


@GUARDS
async def test_a_subagents_worktree_starts_from_its_parents_and_comes_back(sandbox):
    parent, subagent = await delegate(
        f"echo parent > a.txt; {COMMIT} parent -a; echo local > local",
        job(f"cat local >> a.txt; {COMMIT} own -a; touch new", copy=["local"]),
        sandbox=sandbox,
    )
    changes = subagent.check().changes
    assert parent.check().changes.refs == (f"refs/heads/{changes.branch}",)
    assert (changed_files(changes), show(changes, "a.txt")) == (["a.txt", "new"], "parent\nlocal")


async def test_a_filter_that_fails_in_the_sandbox_does_not_let_plain_text_through(tmp_path):
    (tmp_path / "key").touch()
    commit_all("echo '*.key filter=cipher' > .gitattributes")
    git("config", "filter.cipher.clean", f"test -e '{tmp_path}/key' && tr a-z n-za-m")
    changes = (await work("echo plain > new.key", sandbox=Sandbox())).changes
    assert (changes.branch, Path(changes.folder, "new.key").read_text()) == (None, "plain\n")


@pytest.mark.parametrize(
    ("sandbox", "hint"), [(None, "sandbox=False"), (Sandbox(), "`write`")], ids=["default", "whole"]
)
async def test_a_set_up_that_writes_to_the_checkout_is_told_why_it_cannot(sandbox, hint):
    setup = 'LC_ALL=C touch "$NURSERY_AGENTS_CHECKOUT/new"'
    assert hint in (await work("true", setup=setup, sandbox=sandbox)).error
