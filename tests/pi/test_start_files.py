"""A child gets no prompt without its settings, logins, packages and extensions."""

import json
import socket
from pathlib import Path

import pytest

from nursery_agents import Task
from nursery_agents.runners._pi import protocol_agent
from tests.pi.set_up import (
    GUARD,
    HOST,
    HOST_WITH_EXTENSIONS,
    PROCESS,
    assert_refused,
    extended,
    hold_lock,
    install_guard,
    on_both,
    on_either,
    set_settings,
    table_on_both,
    trust,
    write,
)
from tests.support import alive, obey, until_state

PREFIX = {"shellCommandPrefix": "echo settings;"}


@pytest.fixture
def before_each_try(monkeypatch):
    """Gives a child one more try for each function, which is called once a lock has been met."""

    def plan(*steps):
        class Waits:
            def __iter__(self):
                for step in steps:
                    step()
                    yield 0

        monkeypatch.setattr(protocol_agent, "_LOCK_WAITS", Waits())

    return plan


def trusted_project(model):
    write(".pi/settings.json", PREFIX)
    trust(model, ".")
    return {
        "user": model.agent_dir / "settings.json",
        "project": Path(".pi/settings.json").absolute(),
        "trust": model.agent_dir / "trust.json",
    }


@pytest.mark.parametrize("locked", ["user", extended("project"), extended("trust")])
async def test_a_process_is_started_again_until_the_lock_is_gone(pi, locked, before_each_try):
    async with pi.open(obey) as (supervisor, model):
        lock = hold_lock(trusted_project(model)[locked])
        before_each_try(lambda: None, lock.rmdir)
        result = await supervisor.run("$ :")
    assert (result.value, lock.exists(), len(model.requests)) == ("settings\n", False, 2)


@pytest.mark.parametrize("locked", [extended("user"), "project", extended("trust")])
async def test_a_lock_that_stays_is_named(pi, locked, before_each_try):
    before_each_try()
    async with pi.open(obey) as (supervisor, model):
        lock = hold_lock(trusted_project(model)[locked])
        result = await supervisor.run("$ :")
    assert_refused(result, str(lock))
    assert ("file-max" in result.error, model.requests) == (False, [])


@on_both(sample=HOST)
async def test_default_tools_hold_under_a_lock(pi, kind, before_each_try):
    options = {"kind": kind, "settings": {"defaultTools": ["read"]}}
    async with pi.open(lambda r: " ".join(r.tools), **options) as (supervisor, model):
        before_each_try(hold_lock(model.agent_dir / "settings.json").rmdir)
        assert (await supervisor.run("task")).value == "read"


async def test_a_child_can_be_cancelled_between_two_starts(pi, monkeypatch):
    async with pi.open(obey) as (supervisor, model):
        hold_lock(model.agent_dir / "settings.json")

        def waits():
            child.cancel()
            yield 1000

        monkeypatch.setattr(protocol_agent, "_LOCK_WAITS", waits())
        child = supervisor.spawn("task")
        await until_state(child, "cancelled")
    assert (alive(child.pid), model.requests) == (False, [])


@table_on_both(["file"], ["user", "project", "trust"])
async def test_a_file_that_is_being_rewritten_is_waited_for(pi, kind, file, before_each_try):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        path = trusted_project(model)[file]
        whole = path.read_text()
        lock = hold_lock(path)
        path.write_text("")
        before_each_try(lambda: (path.write_text(whole), lock.rmdir()))
        assert (await supervisor.run("$ :")).value == "settings\n"
    assert not lock.exists()


@on_both(sample=PROCESS)
async def test_a_broken_file_is_refused(pi, kind):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        logins = model.agent_dir / "auth.json"
        write(logins, {})
        for path in [*trusted_project(model).values(), logins]:
            whole = path.read_text()
            path.write_text(whole[:-1])
            assert_refused(await supervisor.run("task"), f"{path} is broken")
            path.write_text(whole)
        assert model.requests == []
        trust(model, ".", False)
        write(".pi/settings.json", "{")
        assert (await supervisor.run("task")).value == "task"


@on_both(sample=HOST)
async def test_locked_logins_are_waited_for_and_no_other_key_is_used(pi, kind, before_each_try):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        models = json.loads((model.agent_dir / "models.json").read_text())
        provider = models["providers"]["scripted"]
        login = {"type": "api_key", "key": provider["apiKey"]}
        provider["apiKey"] = "of another account"
        write(model.agent_dir / "models.json", models)
        write(model.agent_dir / "auth.json", {"scripted": login})
        lock = hold_lock(model.agent_dir / "auth.json")
        before_each_try()
        assert_refused(await supervisor.run("task"), str(lock))
        before_each_try(lock.rmdir)
        assert (await supervisor.run("task")).value == "task"


@pytest.fixture
def no_way_out():
    """Variables for a proxy that refuses all, in case a check lets a request through."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield dict.fromkeys(
            ["HTTPS_PROXY", "https_proxy"], "http://{}:{}".format(*closed.getsockname())
        )


@on_either(sample=HOST)
async def test_a_faulty_models_file_does_not_send_a_prompt_to_a_public_address(
    pi, kind, no_way_out
):
    env = {"OPENAI_API_KEY": "made-up", **no_way_out}
    async with pi.open(obey, kind=kind, env=env) as (supervisor, model):
        file = model.agent_dir / "models.json"
        scripted = json.loads(file.read_text())["providers"]["scripted"]
        redirect = {"baseUrl": scripted["baseUrl"], "headers": "not an object"}
        listed = {**redirect, "models": [{"id": "gpt-4o"}]}
        for content in [
            "{",
            {"providers": {"openai": redirect}},
            {"providers": {"openai": listed}},
        ]:
            write(file, content)
            result = await supervisor.run(Task("task", model="openai/gpt-4o"))
            assert_refused(result, "models.json")
        write(
            file, f"// A comment is no fault.\n{json.dumps({'providers': {'scripted': scripted}})}"
        )
        assert (await supervisor.run("task")).value == "task"


@on_either(sample=HOST, host=HOST_WITH_EXTENSIONS)
@pytest.mark.parametrize("scope", ["user", extended("project")])
async def test_a_package_must_be_installed_in_its_version(pi, kind, scope):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        file = trusted_project(model)[scope]
        set_settings(file, packages=["npm:guard@2.0.0"])
        assert_refused(await supervisor.run("$ :"), "npm:guard@2.0.0")
        install_guard(file.parent, "1.0.0")
        assert_refused(await supervisor.run("$ :"), "npm:guard@2.0.0")
        assert model.requests == []
        install_guard(file.parent, "2.0.0")
        assert (await supervisor.run("$ :")).value == "blocked"


@pytest.mark.extended
async def test_a_host_without_extensions_refuses_a_missing_package_too(pi):
    async with pi.open(obey, kind=HOST) as (supervisor, model):
        for source in ["./gone", {"source": "git:example.invalid/user/gone"}]:
            set_settings(model.agent_dir / "settings.json", packages=[source])
            assert_refused(await supervisor.run("task"), "gone")
    assert model.requests == []


@on_either(sample=PROCESS, host=HOST_WITH_EXTENSIONS)
async def test_an_extension_that_the_settings_name_must_exist(pi, kind):
    settings = {"extensions": ["guard.js", "-other.js"]}
    async with pi.open(obey, kind=kind, settings=settings) as (supervisor, model):
        assert_refused(await supervisor.run("$ :"), "the extension guard.js")
        write(model.agent_dir / "guard.js", GUARD)
        assert (await supervisor.run("$ :")).value == "blocked"


@pytest.mark.parametrize(
    "args",
    [["--skill", "gone"], ["--append-system-prompt", "gone.md"], ["--extension", "npm:gone"]],
)
async def test_what_an_argument_names_must_exist(pi, args):
    result, requests = await pi.run(obey, args=args)
    assert_refused(result, "gone")
    assert requests == []


@on_either(sample=HOST)
async def test_a_system_prompt_file_must_be_readable_and_a_skill_loaded(pi, kind):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        folder = model.agent_dir / "APPEND_SYSTEM.md"
        folder.mkdir()
        assert_refused(await supervisor.run("task"), "APPEND_SYSTEM.md cannot be read")
        folder.rmdir()
        task = Task("/skill:tidy now", allow_commands=True)
        assert_refused(await supervisor.run(task), "/skill:tidy", "prompt_rejected")
        assert model.requests == []
        skill = "---\nname: tidy\ndescription: Tidies.\n---\nTIDY UP"
        write(model.agent_dir / "skills/tidy/SKILL.md", skill)
        assert "TIDY UP" in (await supervisor.run(task)).value


@pytest.mark.extended
async def test_the_source_code_in_nodes_trace_is_no_sign_of_a_limit(pi):
    async with pi.open(obey) as (supervisor, model):
        write(model.agent_dir / "trust.json", "{")
        Path(".agents/skills").mkdir(parents=True)
        result = await supervisor.run("task")
    assert (result.stop_reason, "trust store" in result.error) == ("nonzero_exit", True)
    assert "Most likely" not in result.error
