"""A worktree has its checkout's trust, extensions and packages, or the task is refused."""

import os
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree
from nursery_agents._values.context import state_folder
from nursery_agents._values.worktree_env import Location, python_hook_folder
from nursery_agents.pi.settings import Settings
from nursery_agents.runners import AutoRunner, SdkRunner
from tests.pi.set_up import (
    GUARD,
    HOST,
    HOST_WITH_EXTENSIONS,
    PROCESS,
    assert_refused,
    extended,
    install_guard,
    on_both,
    trust,
    write,
)
from tests.support import by_prompt, git, obey, relay, subagent
from tests.workspace.support import commit_all

pytestmark = pytest.mark.usefixtures("repository")
TOUCH = Task("$ touch ran; echo ran", worktree=Worktree())
PACKAGES = {"packages": ["npm:guard@1.0.0"]}


def committed_extension():
    write(".pi/extensions/guard.js", GUARD)
    commit_all()


def uncommitted_extension():
    write(".pi/extensions/guard/index.js", GUARD)


def ignored_package(settings=PACKAGES):
    write(".pi/settings.json", settings)
    write(".pi/npm/.gitignore", "*\n")
    install_guard(".pi")
    commit_all()


def checkout_files():
    files = (path for path in Path().rglob("*") if path.parts[0] != ".git")
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize(
    ("kind", "add_guard"),
    [
        extended(PROCESS, committed_extension),
        extended(PROCESS, uncommitted_extension),
        (PROCESS, ignored_package),
        extended(HOST_WITH_EXTENSIONS, committed_extension),
        (HOST_WITH_EXTENSIONS, uncommitted_extension),
        extended(HOST_WITH_EXTENSIONS, ignored_package),
    ],
)
async def test_the_checkouts_guard_blocks_a_command_in_the_worktree(pi, kind, add_guard):
    add_guard()
    before = checkout_files()
    async with pi.open(obey, kind=kind) as (supervisor, model):
        trust(model, ".")
        result = await supervisor.run(TOUCH)
    assert (result.value, result.changes.branch) == ("blocked", None)
    assert checkout_files() == before


@pytest.mark.parametrize(
    "add_guard", [extended(committed_extension), uncommitted_extension, extended(ignored_package)]
)
async def test_a_guard_gets_a_process_or_is_refused_by_a_host(pi, add_guard):
    add_guard()
    result, _ = await pi.run(obey, TOUCH, kind=AutoRunner, args=["--approve"])
    assert (result.value, result.runtime) == ("blocked", "subprocess-rpc")
    result, _ = await pi.run(obey, TOUCH, kind=SdkRunner, args=["--approve"])
    assert_refused(result, "AutoRunner")


@on_both(sample=HOST, host=HOST_WITH_EXTENSIONS)
async def test_a_subagent_in_its_parents_worktree_has_the_guard_too(pi, kind):
    write(".pi/extensions/guard.js", GUARD.replace("() => (", '(e) => e.toolName == "bash" && ('))
    script = by_prompt({"parent": relay(subagent("$ echo ran"))})
    async with pi.open(script, kind=kind) as (supervisor, model):
        trust(model, ".")
        result = await supervisor.run(Task("parent", worktree=Worktree(), delegate=True))
    assert "blocked" in result.value


@on_both(sample=PROCESS, host=HOST_WITH_EXTENSIONS)
async def test_a_worktree_is_not_trusted_because_of_where_it_is(pi, kind):
    committed_extension()
    async with pi.open(obey, kind=kind) as (supervisor, model):
        trust(model, state_folder())
        assert (await supervisor.run(TOUCH)).value == "ran\n"


@on_both(sample=HOST)
async def test_uncommitted_settings_are_refused_unless_they_are_copied(pi, kind):
    write(".pi/settings.json", {"shellCommandPrefix": "echo settings;"})
    async with pi.open(obey, kind=kind, args=["--approve"]) as (supervisor, model):
        assert_refused(await supervisor.run(TOUCH), "--copy .pi")
        assert model.requests == []
        result = await supervisor.run(Task(TOUCH.prompt, worktree=Worktree(copy=[".pi"])))
    assert result.value == "settings\nran\n"
    assert git("diff", "--name-only", "main", result.changes.branch) == "ran"


@on_both(sample=PROCESS, host=HOST_WITH_EXTENSIONS)
async def test_an_edited_extension_and_one_that_only_the_base_has_are_refused(pi, kind):
    committed_extension()
    async with pi.open(obey, kind=kind, args=["--approve"]) as (supervisor, model):
        write(".pi/extensions/guard.js", f"{GUARD}\n// Stricter.")
        assert_refused(await supervisor.run(TOUCH), "extensions/guard.js differs")
        os.remove(".pi/extensions/guard.js")
        assert_refused(await supervisor.run(TOUCH), "extensions/guard.js differs")
    assert model.requests == []


@pytest.mark.extended
@on_both(sample=HOST, host=HOST_WITH_EXTENSIONS)
async def test_a_package_with_filters_must_be_copied(pi, kind):
    ignored_package({"packages": [{"source": "npm:guard", "skills": []}]})
    async with pi.open(obey, kind=kind, args=["--approve"]) as (supervisor, _):
        assert_refused(await supervisor.run(TOUCH), "--copy .pi")
        result = await supervisor.run(Task(TOUCH.prompt, worktree=Worktree(copy=[".pi"])))
    assert result.value == "blocked"


def test_a_worktree_of_a_worktree_is_judged_by_the_users_checkout(tmp_path):
    outer, inner, checkout = (tmp_path.resolve() / name for name in ("outer", "inner", "checkout"))
    write(python_hook_folder(outer) / "places", f"{outer}\0{checkout}\0a.txt")
    write(tmp_path / "agent/trust.json", {str(checkout): True})
    env = {"PI_CODING_AGENT_DIR": str(tmp_path / "agent")}
    settings = Settings([], env | Location(str(inner), str(outer)).variables, inner / "sub")
    assert settings.project == checkout / "sub"
    assert [settings.trusts(each) for each in (inner, checkout, tmp_path)] == [True, True, False]


@pytest.mark.parametrize("key", [extended("extensions"), "packages"])
async def test_a_folder_that_the_settings_list_must_be_the_same_but_for_logs(pi, key):
    write(".pi/settings.json", {key: ["./guards"]})
    write(".pi/guards/extensions/idle.js", "export default function () {}")
    commit_all()
    write(".pi/guards/debug.log", "ran")
    result, _ = await pi.run(obey, TOUCH, args=["--approve"])
    assert result.value == "ran\n"
    write(".pi/guards/guard.js", GUARD)
    result, _ = await pi.run(obey, TOUCH, args=["--approve"])
    assert_refused(result, "guards/guard.js")
