"""A sandboxed agent has the login of its own model's provider, and no other."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from nursery_agents import Model, Sandbox, StopReason, Task, open_supervisor
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents.pi.locate import pi_package_folder
from nursery_agents.pi.sandbox import providers
from nursery_agents.pi.sandbox.login import login_of, stand_in_logins
from nursery_agents.pi.sandbox.logins import Logins
from nursery_agents.pi.settings import Settings
from nursery_agents.testing import open_scripted_model
from tests.sandbox.home_support import home
from tests.sandbox.pi_support import entry_of, extension, quoted, set_providers, shell, write
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import (
    NEWEST,
    OLDEST,
    PINNED,
    by_prompt,
    obey,
    real_pi,
    relay,
    subagent,
    write_extension,
    write_program,
)

__all__ = ["home"]
# The variables are reversed, since the supervisor would mask their values.
LOOK = "cat $PI_CODING_AGENT_DIR/*.json; env | rev"


def found_in(output):
    return set(re.findall(r"SECRET-[a-z]+", f"{output}\n{output[::-1]}"))


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_only_the_own_providers_key_can_be_read(pi, home, monkeypatch, sandbox):
    async with pi.open(obey) as (supervisor, model):
        entry = entry_of(model)
        own = {**entry, "apiKey": "$OWN_KEY", "headers": {"x-team": "${TEAM}"}}
        other = {**entry, "apiKey": "SECRET-file", "headers": {"a": "SECRET-header", "b": "$B"}}
        text = json.dumps({"providers": {model.name.partition("/")[0]: own, "other": other}})
        write(model.agent_dir / "models.json", f"// Pi allows a comment.\n{text[:-1]},}}")
        write(model.agent_dir / "auth.json", {"xai": {"type": "api_key", "key": "SECRET-stored"}})
        variables = {"TEAM": "SECRET-own", "B": "SECRET-named", "GROQ_API_KEY": "SECRET-variable"}
        for name, value in {"OWN_KEY": model.api_key, **variables}.items():
            monkeypatch.setenv(name, value)
        result = await supervisor.run(shell(LOOK, sandbox))
    others = {f"SECRET-{name}" for name in ("file", "header", "stored", "named", "variable")}
    assert found_in(result.check().output) == {"SECRET-own", *(() if sandbox else others)}


@NEEDS_BUBBLEWRAP
async def test_one_variable_is_enough_and_a_models_own_key_needs_no_login(pi, home, monkeypatch):
    async with open_scripted_model(obey, api="anthropic-messages") as model:
        set_providers(model, {"anthropic": {"baseUrl": model.base_url}})
        write(model.agent_dir / "settings.json", {})
        async with open_supervisor(runner=model.runner(pi.command)) as supervisor:
            monkeypatch.setenv("ANTHROPIC_API_KEY", model.api_key)
            plain = await supervisor.run(shell("echo $PI_PROVIDER"))
            monkeypatch.setenv("ANTHROPIC_API_KEY", "SECRET-variable")
            login = {"anthropic": {"type": "api_key", "key": "SECRET-stored"}}
            write(model.agent_dir / "auth.json", login)
            keyed = Model("anthropic/claude-haiku-4-5", api_key=model.api_key)
            tenant = await supervisor.run(shell(LOOK, model=keyed))
    assert plain.check().output.strip() == "anthropic"
    assert found_in(tenant.check().output) == set()


def two_providers(model):
    """Configure `first` and `second`, of which only the second has a key that the server takes."""
    entry = entry_of(model)
    first = {**entry, "apiKey": "SECRET-first", "models": [{"id": "small"}, {"id": "both"}]}
    second = {**entry, "models": [{"id": "large-2"}, {"id": "both"}]}
    set_providers(model, {"first": first, "second": second})
    write(model.agent_dir / "settings.json", {})


@NEEDS_BUBBLEWRAP
async def test_pi_is_asked_once_for_the_provider_of_a_bare_name(pi, home):
    seen = 'fs.readFileSync(process.env.PI_CODING_AGENT_DIR + "/models.json")'
    async with pi.open(obey, extension=f'fs.appendFileSync("starts", {seen} + "\\n");') as (
        supervisor,
        model,
    ):
        two_providers(model)
        task = shell(f"echo $PI_PROVIDER/$PI_MODEL; {LOOK}", model="large")
        children = [supervisor.spawn(task), supervisor.spawn(task)]
    for child in children:
        assert child.result.check().output.startswith("second/large-2\n")
        assert found_in(child.result.output) == set()
    starts = Path("starts").read_text()
    assert [model.api_key in line for line in starts.splitlines()] == [False, True, True]
    assert found_in(starts) == set()


@NEEDS_BUBBLEWRAP
async def test_an_ambiguous_name_is_refused(pi, home):
    async with pi.open(obey) as (supervisor, model):
        two_providers(model)
        result = await supervisor.run(shell("true", model="both"))
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert "ambiguous across providers: first/both, second/both" in result.error
    assert not model.requests


@NEEDS_BUBBLEWRAP
@pytest.mark.extended
@pytest.mark.parametrize("settings", [{}, {"enabledModels": ["large*", "small"]}])
async def test_with_no_name_pi_takes_the_model_that_it_takes_outside(pi, home, settings):
    async with pi.open(obey) as (supervisor, model):
        entry = entry_of(model)
        names = {"first": "small", "second": "large"}
        set_providers(model, {k: {**entry, "models": [{"id": v}]} for k, v in names.items()})
        write(model.agent_dir / "settings.json", settings)
        inside = await supervisor.run(shell("echo $PI_PROVIDER/$PI_MODEL"))
        outside = await supervisor.run(shell("echo $PI_PROVIDER/$PI_MODEL", False))
    assert inside.check().output == outside.check().output
    assert inside.output.strip() == ("second/large" if settings else "first/small")


@NEEDS_BUBBLEWRAP
async def test_a_keys_command_runs_outside_for_each_call_and_cannot_be_changed(pi, home):
    async with pi.open(obey) as (supervisor, model):
        vault = write(home / ".password-store/key", model.api_key)
        runs = home / "runs"
        script = write_program(Path("key.sh").absolute(), f"echo >> {runs}; cat {quoted(vault)}")
        provider = model.name.partition("/")[0]
        other = {**entry_of(model), "apiKey": f"!touch {home}/other"}
        set_providers(model, {provider: {**other, "apiKey": f"!{script}"}, "other": other})
        hidden = Sandbox(hide=[vault])
        result = await supervisor.run(shell(f"cat {quoted(vault)}; echo >> key.sh", hidden))
        assert model.api_key not in result.check().output
        assert "Read-only" in result.output
        assert runs.read_text().count("\n") >= 1 + len(model.requests)
        assert not (home / "other").exists()
        exposed = await supervisor.run(shell(f"cat {quoted(vault)}; echo >> key.sh", False))
        assert exposed.check().output.strip() == model.api_key
        vault.unlink()
        failed = await supervisor.run(shell("true"))
    assert failed.stop_reason is StopReason.SPAWN_ERROR
    assert "key.sh`, exits with 1" in failed.error


@NEEDS_BUBBLEWRAP
@pytest.mark.extended
async def test_an_extensions_provider_gets_its_variable_from_forward_env(pi, home, monkeypatch):
    async with pi.open(obey) as (supervisor, model):
        served = {"id": "m", "name": "m", "input": ["text"], "contextWindow": 99_000}
        cost = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        config = {**entry_of(model), "apiKey": "$ADDED_KEY"}
        config["models"] = [{**served, "maxTokens": 999, "cost": cost}]
        write_extension(model, f'pi.registerProvider("added", {json.dumps(config)});')
        monkeypatch.setenv("ADDED_KEY", model.api_key)
        refused = await supervisor.run(shell("true", model="added/m"))
        assert not model.requests
        forwarded = Sandbox(forward_env=["ADDED_KEY"])
        result = await supervisor.run(shell("echo $PI_PROVIDER", forwarded, model="added/m"))
    assert "in forward_env" in refused.error
    assert result.check().output.strip() == "added"


@NEEDS_BUBBLEWRAP
async def test_a_subagent_has_another_providers_key_only_by_the_users_choice(pi, home):
    """An extension stands in for an agent that has made its own Pi name another model."""
    ask = "$ echo $PI_PROVIDER"
    scripts = {"named": relay(subagent(ask, agent="other")), "switch": relay(subagent(ask))}
    async with pi.open(by_prompt(scripts)) as (supervisor, model):
        entry = entry_of(model)
        set_providers(model, {model.name.partition("/")[0]: entry, "other": entry})
        other = f"other/{entry['models'][0]['id']}"
        agent = f"---\nname: other\ndescription: d\nmodel: {other}\n---\nWork.\n"
        write(model.agent_dir / "agents/other.md", agent)
        switch = """pi.on("tool_call", (event, ctx) => {
          if (event.toolName === "subagent" && !event.input.agent) ctx.model.provider = "other";
        });
        pi.on("tool_result", (event, ctx) => {
          if (event.toolName === "subagent") ctx.model.provider = process.env.FIRST;
        });"""
        write(model.agent_dir / "extensions/switch.js", extension(switch))
        env = {"FIRST": model.name.partition("/")[0]}
        named, inside, outside = (
            supervisor.spawn(Task(prompt, delegate=True, sandbox=sandbox, env=env))
            for prompt, sandbox in (("named", Sandbox()), ("switch", Sandbox()), ("switch", False))
        )
    assert "other" in named.result.check().output.split()
    assert "other" in outside.result.check().output.split()
    assert "you can start subagents only while" in inside.result.check().output


def login_for(provider, home, task=None, **env):
    folder = home / ".pi/agent"
    logins = Logins(Settings((), {"HOME": str(home), **env}, Path.cwd()))
    return login_of(provider, task or Task("task"), logins, folder)


def test_bedrock_gets_only_its_own_profile(home):
    write(
        home / ".aws/config", "[profile work]\nregion = eu-west-1\n[profile sso]\nsso_session = a"
    )
    keys = "[work]\naws_secret_access_key = SECRET-work\n[b]\naws_secret_access_key = SECRET-other"
    write(home / ".aws/credentials", keys)
    login = login_for("amazon-bedrock", home, AWS_PROFILE="work", OPENAI_API_KEY="key")
    assert "eu-west-1" in login.files[Path(login.variables["AWS_CONFIG_FILE"])]
    credentials = login.files[Path(login.variables["AWS_SHARED_CREDENTIALS_FILE"])]
    assert found_in(credentials) == {"SECRET-work"}
    assert "OPENAI_API_KEY" not in login.variables
    with pytest.raises(CannotStartError, match="export-credentials --profile sso"):
        login_for("amazon-bedrock", home, AWS_PROFILE="sso")
    wide = {"AWS_PROFILE": "work", "AWS_SECRET_ACCESS_KEY": "SECRET-wide"}
    narrow = login_for("amazon-bedrock", home, AWS_BEARER_TOKEN_BEDROCK="SECRET-token", **wide)
    assert found_in(f"{narrow.files} {narrow.variables}") == {"SECRET-token"}


def test_vertex_gets_a_copy_of_its_credentials(home):
    file = write(home / ".config/gcloud/application_default_credentials.json", {"type": "a"})
    login = login_for("google-vertex", home, GOOGLE_CLOUD_PROJECT="project")
    inside = Path(login.variables["GOOGLE_APPLICATION_CREDENTIALS"])
    assert login.read_copies() == {inside: file.read_text()}
    assert login.variables["GOOGLE_CLOUD_PROJECT"] == "project"
    assert not login_for("google-vertex", home, GOOGLE_CLOUD_API_KEY="key").copies
    write(file, {"credential_source": {"file": "/token"}})
    with pytest.raises(CannotStartError, match="service account"):
        login.read_copies()


def test_a_key_in_the_tasks_env_comes_with_no_key_of_the_users(home):
    write(home / ".pi/agent/auth.json", {"anthropic": {"type": "api_key", "key": "SECRET-stored"}})
    task = Task("task", env={"ANTHROPIC_API_KEY": "tenant"})
    login = login_for("anthropic", home, task, ANTHROPIC_AUTH_TOKEN="SECRET-variable")
    assert (login.stored, login.variables) == ({}, {})


def test_the_stand_ins_have_no_secret(home):
    oauth = {"type": "oauth", "access": "SECRET-access", "refresh": "SECRET-refresh", "expires": 1}
    stored = {"type": "api_key", "key": "SECRET-key", "env": {"A_TOKEN": "SECRET-env"}}
    write(home / ".pi/agent/auth.json", {"anthropic": oauth, "xai": stored})
    models = [{"id": "m", "headers": {"a": "SECRET-header"}}]
    entry = {"baseUrl": "http://host/SECRET-url", "apiKey": "SECRET-file", "models": models}
    write(home / ".pi/agent/models.json", {"providers": {"own": entry}})
    env = {"HOME": str(home), "GROQ_API_KEY": "SECRET-variable"}
    login = stand_in_logins(Logins(Settings((), env, Path.cwd())))
    assert set(login.stored) == {"anthropic", "xai", "own", "groq"}
    assert found_in(f"{login.all_files(home, None)} {login.variables}") == set()


# This prints the variables that each provider reads as it looks for a login, and Pi's own table.
_ASK_PI = """
const { builtinProviders } = await import(`${process.argv[1]}/providers/all.js`);
const { findEnvKeys } = await import(`${process.argv[1]}/env-api-keys.js`);
const found = {};
for (const { id, auth } of builtinProviders()) {
  const names = new Set(findEnvKeys(id, new Proxy({}, { get: () => "set" })));
  const ctx = { env: async (name) => void names.add(name), fileExists: async () => false };
  await auth.apiKey?.resolve({ ctx, signal: new AbortController().signal });
  found[id] = [...names];
}
console.log(JSON.stringify(found));
"""


@pytest.mark.parametrize(
    "version", [PINNED, *(pytest.param(v, marks=pytest.mark.extended) for v in (OLDEST, NEWEST))]
)
def test_our_table_of_variables_agrees_with_pis(version):
    node, script = real_pi(version).command
    package = pi_package_folder(script)
    places = (package / "node_modules/@earendil-works", package.parent)
    dist = next(each / "pi-ai/dist" for each in places if (each / "pi-ai").is_dir())
    argv = [node, "--input-type=module", "-e", _ASK_PI, str(dist)]
    theirs = json.loads(subprocess.check_output(argv))
    tables = (providers.KEY_VARIABLES, providers.MORE_KEY_VARIABLES, providers.SETTING_VARIABLES)
    assert set(theirs) <= set(providers.KEY_VARIABLES)
    for provider, names in theirs.items():
        assert set(names) <= {name for table in tables for name in table.get(provider, ())}
        if version == PINNED and provider != "anthropic":
            assert set(providers.KEY_VARIABLES[provider]) <= set(names), provider
