"""An agent and its check work on the worktree, and not on the user's checkout."""

import json
import os
import venv
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree
from nursery_agents.runners import AutoRunner, SubprocessRunner
from nursery_agents.testing import Call
from tests.support import bash, by_prompt, relay, subagent
from tests.workspace.marks import extended
from tests.workspace.support import (
    changed_files,
    commit_all,
    completed,
    sh,
    users_state,
    work,
)

pytestmark = pytest.mark.usefixtures("repository")
# What setuptools installs for a project that is not in `src`, cut down to how it finds a package.
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "app":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("kind", [extended(SubprocessRunner), AutoRunner])
async def test_write_and_edit_are_led_from_the_checkout_to_the_worktree(pi, kind, tmp_path):
    checkout, edits = Path.cwd(), [{"oldText": "a", "newText": "z"}]
    (tmp_path / "link").symlink_to(checkout)
    before = users_state()
    calls = [
        Call("write", {"path": f"{checkout}/new/file", "content": "x"}),
        Call("edit", {"path": f"@{tmp_path}/link/a.txt", "edits": edits}),
        Call("write", {"path": "dangling", "content": "x"}),
        Call("edit", {"path": "a.txt", "edits": edits}),
        Call("write", {"path": f"{tmp_path}/my repo-notes", "content": "x"}),
        subagent("below"),
        bash("echo $NURSERY_AGENTS_WORKTREE"),
    ]
    script = by_prompt({"a": relay(*calls), "below": relay(calls[0])})
    setup = 'ln -s "$NURSERY_AGENTS_CHECKOUT/nothing" dangling'
    task = Task("a", worktree=Worktree(setup=setup), delegate=True)
    result, requests = await pi.run(script, task, kind=kind)
    folder, told = result.value.strip(), requests[-1].tool_results
    assert f"Use {folder}/new/file" in told[0]
    assert f"Use {folder}/a.txt" in told[1]
    assert all("user's own checkout" in told[number] for number in (2, 5))
    assert (users_state(), changed_files(result.changes)) == (before, ["a.txt"])
    assert (tmp_path / "my repo-notes").exists()
    assert all(request.system_prompt.count(f"You work in {folder},") == 1 for request in requests)
    assert result.runtime == ("subprocess-rpc" if kind is SubprocessRunner else "in-process-sdk")


@pytest.fixture
def python(request):
    """The Python of an environment in the checkout, with the project as an editable install.

    The parameter says whether the install is a "path" in a `.pth` file or an import "finder".
    """
    commit_all(
        "mkdir -p src/app; echo 'from .core import WORKS' > src/app/__init__.py; "
        "echo 'WORKS = True' > src/app/core.py; echo .venv >> .gitignore"
    )
    venv.create(".venv", symlinks=True)
    [packages] = Path(".venv").glob("lib/*/site-packages")
    (packages / "dependency.py").touch()
    finder = FINDER.format(os.path.abspath("src/app/__init__.py"))
    (packages / "__editable___finder.py").write_text(finder)
    line = os.path.abspath("src") if request.param == "path" else "import __editable___finder"
    (packages / "app.pth").write_text(f"{line}\n")
    return os.path.abspath(".venv/bin/python")


@pytest.mark.parametrize(
    ("python", "shell", "error"),
    [
        extended("path", "echo 'WORKS = False' > src/app/core.py", "AssertionError"),
        ("finder", "echo 'WORKS = False' > src/app/core.py", "AssertionError"),
        ("path", "rm src/app/core.py", "ModuleNotFoundError"),
        extended("finder", "rm src/app/core.py", "ModuleNotFoundError"),
        extended("path", "rm -r src", "ModuleNotFoundError"),
        extended("finder", "rm -r src", "ModuleNotFoundError"),
    ],
    indirect=["python"],
)
async def test_a_check_imports_the_worktree_of_an_editable_install(python, shell, error):
    check = [python, "-c", "import dependency, app; assert app.WORKS"]
    await completed("true", verify=check)
    result = await work(shell, verify=check)
    assert (result.stop_reason, error in result.error) == ("verify_failed", True)


@pytest.mark.parametrize("python", ["path", "finder"], indirect=True)
async def test_an_agents_editable_install_leaves_the_users_environment_working(python):
    [packages] = Path(".venv").absolute().glob("lib/*/site-packages")
    (packages / "app-1.dist-info").mkdir()
    origin = packages / "app-1.dist-info/direct_url.json"
    reinstall = f'sed -i "s|$NURSERY_AGENTS_CHECKOUT|$PWD|" "{packages}"/*.p*'
    await completed(
        f'{reinstall}; grep "$PWD" "{packages}"/*.p*; echo "file://$PWD" > "{origin}"',
        sandbox=False,
    )
    assert sh(f'"{python}" -c "import app; print(app.__file__)"').startswith(f"{Path.cwd()}/src/")
    assert origin.read_text().strip() == Path.cwd().as_uri()


@pytest.mark.parametrize(
    ("python", "kind"),
    [
        extended("path", SubprocessRunner),
        ("path", AutoRunner),
        extended("finder", SubprocessRunner),
        extended("finder", AutoRunner),
    ],
    indirect=["python"],
)
async def test_an_agent_imports_it_too_and_keeps_its_own_python_path(pi, python, kind, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    shell = (
        f"echo WORKS=7 > src/app/core.py; {json.dumps(python)} -c 'import app; print(app.WORKS)'"
    )
    task, env = Task("a", worktree=Worktree()), {"PYTHONPATH": str(tmp_path)}
    result, _ = await pi.run(relay(bash(shell)), task, kind=kind, env=env)
    assert result.value.split() == ["mine", "7"]
