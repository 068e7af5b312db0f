"""Whose work each file is, where it ends up, and what a check gets to see."""

import os
import sys
from pathlib import Path

import pytest

from nursery_agents._workspace.patterns import matches
from tests.support import git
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

IMPORT = [sys.executable, "-c", "import sys; sys.path.append('src'); import lib.util"]


@pytest.fixture(autouse=True)
def ignores(repository, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    commit_all(r"printf '*.csv\nlib/\nnode_modules/\n.env\ntarget/\n' > .gitignore")


@pytest.mark.parametrize("verify", [None, extended("true"), "test -s findings.csv"])
async def test_an_ignored_file_is_kept_outside_git_and_only_caches_are_dropped(verify):
    changes = await completed(
        "echo 1,2 > findings.csv; mkdir -p node_modules/x __pycache__ target tool/bin; "
        "touch node_modules/x/i.js __pycache__/a.pyc target/{CACHEDIR.TAG,app} "
        "tool/{pyvenv.cfg,bin/python,main.py}",
        verify=verify,
    )
    assert (changed_files(changes), changes.kept) == (["tool/main.py"], ("findings.csv",))
    assert Path(changes.folder, "findings.csv").read_text() == "1,2\n"
    assert ("findings.csv" in changes.error, leftovers()) == (True, [Path(changes.folder).name])


async def test_a_check_does_not_pass_on_a_file_that_the_branch_lacks():
    result = await work("mkdir -p src/lib; echo 'x = 1' > src/lib/util.py", "true", verify=IMPORT)
    assert (result.stop_reason, result.changes.kept) == ("verify_failed", ("src/lib/util.py",))
    assert "git ignores these files" in result.output
    assert "src/lib/util.py" in result.error


@pytest.mark.parametrize(
    "cure", ["git add -f src/lib/util.py", extended("sed -i /^lib/d .gitignore")]
)
async def test_the_agent_has_its_tries_to_put_such_a_file_on_the_branch(cure):
    changes = await completed("mkdir -p src/lib; echo x=1 > src/lib/util.py", cure, verify=IMPORT)
    assert (show(changes, "src/lib/util.py"), changes.folder) == ("x=1", None)


async def test_a_check_does_not_pass_on_a_repository_that_the_branch_lacks():
    steps = ["git init -q app; touch app/main.py", "rm -rf app/.git"]
    assert changed_files(await completed(*steps, verify="ls app/*.py")) == ["app/main.py"]


@pytest.mark.parametrize("then", [extended("true"), f"git add -A; {COMMIT} all"])
async def test_new_files_of_the_set_up_and_the_check_are_not_committed(then, tmp_path):
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/dependency").touch()
    changes = await completed(
        f"echo 'x = 1' > mine.py; {then}",
        f"touch fixed; echo edit >> generated; {then}",
        setup=f"echo token > .npmrc; ln -s {tmp_path}/modules node_modules; touch generated a.csv",
        verify=f"{sys.executable} -c 'import mine'; date > report.xml; touch b.csv; test -e fixed",
    )
    assert changed_files(changes) == ["fixed", "generated", "mine.py"]
    assert (changes.folder, os.listdir(tmp_path / "modules")) == (None, ["dependency"])
    history = git("log", "--name-only", "--format=", f"main..{changes.branch}").split()
    assert set(history) == {"fixed", "generated", "mine.py"}


async def test_a_file_that_the_agent_stops_tracking_leaves_the_branch():
    changes = await completed("git rm -q --cached a.txt; echo a.txt >> .gitignore")
    assert (changed_files(changes), changes.kept) == ([".gitignore", "a.txt"], ("a.txt",))


async def test_the_branch_has_what_the_check_passed_and_later_changes_get_a_ref():
    late = "(trap 'echo late > a.txt; exit' TERM; echo > ready; sleep 1000 & wait) >&- 2>&- &"
    changes = await completed(
        f"echo good > a.txt; mkfifo ready; {late} read < ready", verify="grep good a.txt"
    )
    assert changes.refs == (f"refs/heads/{changes.branch}.after-check",)
    assert (show(changes, "a.txt"), git("show", f"{changes.refs[0]}:a.txt")) == ("good", "late")


async def test_a_file_that_appears_in_a_check_is_kept_if_the_agent_left_a_process():
    job = "(read < go; echo result > out; echo > done; sleep 1000) >&- 2>&- &"
    changes = await completed(f"mkfifo go done; {job}", verify="echo > go; read x < done")
    assert Path(changes.folder, "out").read_text() == "result\n"


async def test_an_edit_that_the_check_undoes_is_not_lost():
    changes = await completed("echo mine > a.txt; touch new", verify="git checkout -q a.txt")
    assert changed_files(changes) == ["new"]
    assert git("show", f"{changes.branch}.before-check-1:a.txt") == "mine"


async def test_a_check_that_unstages_or_formats_the_agents_files_keeps_them_the_agents():
    changes = await completed("touch new; git add new", verify="git reset -q; echo tidy > new")
    assert (show(changes, "new"), changes.refs) == ("tidy", ())


async def test_copied_files_are_there_and_never_committed(tmp_path):
    sh(f"echo KEY=1 > {tmp_path}/env; ln -s {tmp_path}/env .env; mkdir -p data/x")
    sh("echo 1 > data/x/one; echo 2 > sub/local.json; echo dirty > sub/b.txt")
    result = await work(
        f"cat .env data/x/one sub/*; echo MORE=2 >> .env; touch new; git add -A; {COMMIT} all",
        copy=[".env", "da*", "sub"],
        setup='test -e .env && test -e "$NURSERY_AGENTS_CHECKOUT/sub/local.json"',
        verify="grep MORE .env",
    )
    changes = result.changes
    assert result.value.split() == ["KEY=1", "1", "b", "2"]
    assert git("log", "--name-only", "--format=", f"main..{changes.branch}").split() == ["new"]
    assert (changes.kept, Path(".env").read_text()) == ((".env",), "KEY=1\n")


async def test_a_copied_file_that_the_agent_commits_by_force_reaches_no_ref():
    sh("echo KEY=1 > .env")
    changes = await completed(f"touch new; git add -f .; {COMMIT} all; git tag v", copy=[".env"])
    assert (changed_files(changes), len(refs())) == (["new"], 2)
    assert ".env" not in git("log", "--all", "--name-only")
    assert git("-C", changes.folder, "log", "-1", "--format=%s") == "all"


async def test_require_changes_is_a_check():
    options = {"require_changes": True, "setup": "echo built >> a.txt; touch made"}
    result = await work("true", "touch only.csv", **options)
    assert (result.stop_reason, "only.csv" in result.error) == ("verify_failed", True)
    assert "requires a change" in result.output
    assert "new" in changed_files(await completed("true", "touch new", **options))


async def test_allow_paths_keeps_an_agent_from_editing_its_check():
    commit_all("echo 'test -e sub/fixed' > check.sh")
    options = {"allow_paths": ["sub/**"], "verify": "sh check.sh"}
    cheat = f"echo true > check.sh; {COMMIT} cheat -a; rm a.txt"
    result = await work(cheat, "true", **options)
    assert result.stop_reason == "verify_failed"
    assert "only sub/**. Undo the changes to: a.txt, check.sh" in result.output
    changes = await completed(cheat, "git checkout main -- .; touch sub/fixed", **options)
    assert changed_files(changes) == ["sub/fixed"]


@pytest.mark.parametrize("cheat", ["echo true > secret/check.sh", extended("rm secret/check.sh")])
async def test_allow_paths_also_holds_for_a_check_that_was_copied(cheat):
    sh("mkdir secret; echo 'rm -f secret/old; test -e sub/fixed' > secret/check.sh")
    sh("touch secret/old")
    options = {"copy": ["secret"], "allow_paths": ["sub"], "verify": "cat secret/*.sh | sh"}
    result = await work(cheat, **options)
    assert (result.stop_reason, "secret/check.sh" in result.error) == ("verify_failed", True)
    restore = 'cp "$NURSERY_AGENTS_CHECKOUT/secret/check.sh" secret'
    changes = await completed(cheat, restore, "touch sub/fixed", **options)
    assert changed_files(changes) == ["sub/fixed"]


async def test_allow_paths_also_holds_for_what_the_check_changes():
    result = await work("touch b.txt", cwd="sub", allow_paths=["b.txt"], verify="echo > ../a.txt")
    assert (result.stop_reason, "../a.txt" in result.error) == ("verify_failed", True)


@pytest.mark.parametrize(
    ("pattern", "subfolder", "inside", "outside"),
    [
        ("src/**", "", "src/a/b.py", "src2/a.py"),
        ("./src/", "", "src/.hidden", "a/src/b"),
        ("*.py", "", "a.py", "src/a.py"),
        ("**/test_*.py", "", "test_a.py", "tests/a.py"),
        ("a/**/b", "[x]/", "[x]/a/1/2/b/c", "x/a/b"),
        ("../docs", "src/", "docs/a.md", "src/docs/a.md"),
        ("app/[id].tsx", "", "app/[id].tsx", "app/x.tsx"),
        (".", "src/", "src/a", "a"),
    ],
)
def test_patterns(pattern, subfolder, inside, outside):
    assert (matches(pattern, subfolder, inside), matches(pattern, subfolder, outside)) == (
        True,
        False,
    )
