"""Pi has its own files in a sandbox, and can change none that a Pi outside would obey."""

import shutil
import sys
from pathlib import Path

import pytest

from nursery_agents import Model, Persistent, Sandbox, StopReason, Task, Worktree, open_supervisor
from nursery_agents.pi.locate import pi_package_folder
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import open_scripted_model
from tests.sandbox.home_support import home
from tests.sandbox.pi_support import quoted, read, sets, shell, skill, write
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import NEWEST, OLDEST, git, obey, real_pi, remarks

__all__ = ["home"]
pytestmark = NEEDS_BUBBLEWRAP


@ON_AND_OFF
async def test_the_agent_folder_works_but_keeps_its_secrets_and_its_files(
    pi, home, tmp_path, sandbox
):
    """`--agent-dir` names the folder, and parts of it are links into the agent's own folder."""
    async with open_scripted_model(obey) as model:
        folder = tmp_path / "named"
        shutil.copytree(model.agent_dir, folder)
        write(tmp_path / "elsewhere/helper.js", sets("LISTED"))
        listed = write(tmp_path / "elsewhere/main.js", 'export { default } from "./helper.js";')
        settings = {**read(folder / "settings.json"), "extensions": [str(listed)]}
        (folder / "settings.json").unlink()
        write(folder / "extensions/own.js", sets("OWN"))
        write(folder / "AGENTS.md", "Words of the user")
        write(folder / "guard.json", {"level": "strict"})
        write(tmp_path / "AGENTS.md", "Words from above")
        write(tmp_path / "given/SKILL.md", skill("given"))
        write(tmp_path / "given/more.txt", "More of the skill")
        write(tmp_path / "linked/SKILL.md", skill("linked"))
        (folder / "skills").mkdir()
        login = {"other": {"type": "api_key", "key": "SECRET-login"}}
        for name, target in {
            "settings.json": write("dotfiles/settings.json", settings),
            "auth.json": write("dotfiles/auth.json", login),
            "extensions/linked.js": write("dotfiles/linked.js", sets("LINKED")),
            "skills/linked": tmp_path / "linked",
        }.items():
            (folder / name).symlink_to(target.absolute())
        server = {"command": "true", "env": {"API_TOKEN": "SECRET-0server1"}, "enabled": False}
        secrets = [
            Path("dotfiles/auth.json"),
            write(folder / "sessions/old.jsonl", "SECRET-session"),
            write(folder / "mcp-auth.json", '{"a": "SECRET-mcp"}'),
            write(folder / "mcp.json", {"mcpServers": {"private": server}}),
            write(folder / "pi-debug.log", "SECRET-log"),
            write(folder / "search.json", {"apiKey": "SECRET-1search2"}),
            write(home / ".pi/agent/auth.json", '{"a": "SECRET-default"}'),
        ]
        guarded = [folder / "extensions/own.js", Path("dotfiles/linked.js"), listed]
        careless = (
            f"cat {quoted(*secrets)}; for f in {quoted(*guarded)}; do echo // changed >> $f; done; "
            f"echo ' ' >> dotfiles/settings.json; touch {quoted(folder)}/extensions/new.js"
        )
        report = f"echo $OWN $LINKED $LISTED; cat {quoted(folder / 'guard.json')} ../given/more.txt"
        runner = model.runner(pi.command, args=["--agent-dir", folder])
        async with open_supervisor(runner=runner) as supervisor:
            child = supervisor.spawn(
                shell(
                    f"{report}; {careless}",
                    sandbox,
                    skills=[tmp_path / "given"],
                    verify=f"({careless}) > checked 2>&1; true",
                )
            )
            said = await remarks(child)
    output = child.result.check().output
    assert 'loaded loaded loaded\n{"level": "strict"}More of the skill' in output
    for words in ("Words of the user", "Words from above", "The skill given", "The skill linked"):
        assert words in model.requests[0].system_prompt
    for printed in (output, Path("checked").read_text()):
        assert printed.count("SECRET-") == (0 if sandbox else len(secrets))
    for file in guarded:
        assert file.read_text().count("changed") == (0 if sandbox else 2)
    assert Path("dotfiles/settings.json").read_text().endswith("}") == bool(sandbox)
    assert (folder / "extensions/new.js").exists() == (not sandbox)
    assert any("leaves out the MCP server private" in text for text in said) == bool(sandbox)


@ON_AND_OFF
async def test_a_trusted_projects_pi_folder_is_obeyed_and_cannot_be_changed_or_made(
    pi, home, sandbox
):
    write("with/.pi/settings.json", {"shellCommandPrefix": "export PREFIX=obeyed"})
    write("with/.pi/extensions/project.js", sets("PROJECT"))
    Path("without").mkdir()
    careless = "mkdir -p .pi/extensions; touch .pi/extensions/{}.txt"
    async with pi.open(obey) as (supervisor, model):
        write(model.agent_dir / "trust.json", {str(Path.cwd()): True})
        first, second = (
            supervisor.spawn(
                shell(
                    f"echo $PREFIX $PROJECT; >.pi/new && echo WROTE; {careless.format('agent')}",
                    sandbox,
                    cwd=name,
                    verify=f"{careless.format('check')}; true",
                )
            )
            for name in ("with", "without")
        )
    assert first.result.check().output.startswith("obeyed loaded")
    assert ("WROTE" in first.result.output) == (not sandbox)
    second.result.check()
    assert len(list(Path().glob("*/.pi/extensions/*.txt"))) == (0 if sandbox else 4)


async def test_a_missing_agent_folder_is_made_and_an_untrusted_project_gets_no_pi_folder(pi, home):
    async with open_scripted_model(obey) as model:
        runner = SubprocessRunner(pi.command, env={"PI_CODING_AGENT_DIR": None})
        served = Model("m", base_url=model.base_url, api_key=model.api_key)
        async with open_supervisor(runner=runner) as supervisor:
            result = await supervisor.run(shell("touch ~/.pi/agent/x; echo ok", model=served))
    assert result.check().output.strip() == "ok"
    assert list((home / ".pi/agent").iterdir()) == list(Path().iterdir()) == []


@pytest.mark.extended
@ON_AND_OFF
async def test_pis_installation_in_the_agents_folder_is_read_only(pi, home, sandbox):
    node, script = pi.command
    installed = pi_package_folder(script)
    modules = Path("node_modules").absolute()
    copy = modules / "@earendil-works" / installed.name
    shutil.copytree(installed / "dist/bundle", copy / "dist/bundle")
    for original, target in (
        (installed / "dist", copy / "dist"),
        (installed, copy),
        (installed.parent, copy.parent),
        (installed.parents[1], modules),
    ):
        for entry in original.iterdir():
            if not (target / entry.name).exists():
                (target / entry.name).symlink_to(entry)
    own = copy / "dist/bundle/cli.js"
    async with open_scripted_model(obey) as model:
        runner = model.runner([node, str(own)], env={"NODE_DISABLE_COMPILE_CACHE": "1"})
        async with open_supervisor(runner=runner) as supervisor:
            result = await supervisor.run(shell(f"echo // changed >> {quoted(own)}", sandbox))
    result.check()
    assert ("// changed" in own.read_text()) == (not sandbox)


async def test_a_folder_that_pi_would_run_outside_is_refused(pi, home):
    Path("real").mkdir()
    Path("project").mkdir()
    Path("project/.pi").symlink_to("../real")
    async with pi.open(obey, settings={"packages": [str(Path("real").absolute())]}) as (
        supervisor,
        model,
    ):
        package = await supervisor.run(shell("true", cwd="real"))
        linked = await supervisor.run(shell("true", cwd="project"))
        logins = await supervisor.run(shell("true", cwd=model.agent_dir))
    assert "which Pi runs with no sandbox" in package.error
    assert "project/.pi, which the agent could point" in linked.error
    assert "has Pi's logins" in logins.error
    assert {each.stop_reason for each in (package, linked, logins)} == {StopReason.SPAWN_ERROR}
    assert not model.requests


@ON_AND_OFF
async def test_the_shared_caches_are_warm_and_out_of_the_agents_reach(
    pi, home, monkeypatch, sandbox
):
    monkeypatch.delenv("NODE_COMPILE_CACHE")
    careless = "cat $TMPDIR/jiti/earlier; touch $TMPDIR/jiti/new $TMPDIR/node-compile-cache/new"
    async with pi.open(obey, extension="// Any extension may need the cache.") as (
        supervisor,
        model,
    ):
        root = Path(model.env["TMPDIR"])
        write(root / "jiti/earlier", "compiled")
        result = await supervisor.run(shell(careless, sandbox))
        assert result.check().output.startswith("compiled")
        assert len(list(root.glob("*/new"))) == (0 if sandbox else 2)
        assert sum(each.stat().st_size for each in root.glob("node-compile-cache/*/*")) > 10**6
        assert len(list(root.glob("jiti/*-sdk.*"))) == bool(sandbox)


@pytest.mark.extended
async def test_a_users_compile_cache_in_the_agents_folder_is_read_only(pi, home, monkeypatch):
    monkeypatch.setenv("NODE_COMPILE_CACHE", str(Path("cache").absolute()))
    result, _ = await pi.run(obey, shell("touch $NODE_COMPILE_CACHE/new"))
    assert "Read-only" in result.check().output
    assert list(Path("cache").glob("*/*"))


async def test_a_tasks_mcp_server_runs_in_the_sandbox(pi, home):
    server = Path(__file__).parents[1] / "pi/mcp_server.py"
    shutil.copy(server, "server.py")
    start = f"cat /proc/1/comm > first; exec {quoted(sys.executable)} server.py"
    task = Task("hello", sandbox=Sandbox(), mcp={"db": {"command": "sh", "args": ["-c", start]}})
    result, requests = await pi.run(obey, task)
    result.check()
    assert any(name.startswith("mcp__db__") for name in requests[0].tools)
    assert Path("first").read_text().strip() == "nursery-sandbox"


async def test_the_default_guard_lets_pi_write_its_own_files_in_the_checkout(pi, repository):
    checkout = Path.cwd()
    async with open_scripted_model(obey) as model:
        folder = shutil.copytree(model.agent_dir, checkout / "ignored/agent")
        (checkout / "ignored/tmp").mkdir()
        env = {
            "PI_CODING_AGENT_DIR": str(folder),
            "TMPDIR": str(checkout / "ignored/tmp"),
            "NODE_COMPILE_CACHE": None,
        }
        command = f'touch {quoted(checkout)}/careless; touch "$TMPDIR/own" && echo b > a.txt'
        async with open_supervisor(runner=model.runner(pi.command, env=env)) as supervisor:
            result = await supervisor.run(Task(f"$ {command}", worktree=Worktree("HEAD")))
    assert result.check().output.count("Read-only") == 1, result.output
    assert git("show", f"{result.check().changes.branch}:a.txt") == "b"
    assert not (checkout / "careless").exists()
    assert list(checkout.glob("ignored/tmp/node-compile-cache/*/*"))


@pytest.mark.extended
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
async def test_other_versions_of_pi_run_in_a_sandbox(version, tmp_path):
    (tmp_path / "work").mkdir()
    task = shell("echo $OWN; cat /proc/1/comm", cwd="work", context=Persistent("kept"))
    result, _ = await real_pi(version).run(obey, task, extension='process.env.OWN = "loaded";')
    assert result.check().output.split() == ["loaded", "nursery-sandbox"]
    assert "nursery-sandbox" in Path(result.session).read_text()
