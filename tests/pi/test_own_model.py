"""A task's `Model` reaches its own server with its own key, on real Pi, or the task is refused."""

import logging
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import Budget, Continued, Model, Persistent, Retries, Task, open_supervisor
from nursery_agents.runners import AutoRunner
from nursery_agents.testing import Call, HttpError, Reply, open_scripted_model
from tests.command_line import cli, results
from tests.exhaustive import extended_if, other_versions
from tests.pi.set_up import (
    HOST,
    PROCESS,
    assert_refused,
    extended,
    on_both,
    set_models,
    set_settings,
    write,
)
from tests.ray_cluster import ON_RAY
from tests.support import (
    NEWEST,
    OLDEST,
    PINNED,
    bash,
    by_prompt,
    hanging,
    obey,
    read_until,
    real_pi,
    relay,
    subagent,
    using,
)

CLAUDE = "anthropic/claude-haiku-4-5"
LOGIN = {"anthropic": {"type": "api_key", "key": "the-users-own-login-1"}}
NO_RETRY = {"retry": {"enabled": False}}


ON_EACH_VERSION = pytest.mark.parametrize(
    "pi", [PINNED, extended(OLDEST), extended(NEWEST)], indirect=True
)


@pytest.fixture
def pi(request):
    return real_pi(getattr(request, "param", PINNED))


def served_by(server, name="qwen", **options):
    return Model(name, base_url=server.base_url, api_key=server.api_key, **options)


def settings_of(request):
    return request.model, request.temperature, request.max_output_tokens


@asynccontextmanager
async def open_anthropic(pi, kind, script):
    """Yield a supervisor whose Pi has a login for "anthropic", and a server that refuses it."""
    async with open_scripted_model(script, api="anthropic-messages", settings=NO_RETRY) as server:
        providers = {"anthropic": {"baseUrl": server.base_url}}
        write(server.agent_dir / "models.json", {"providers": providers})
        write(server.agent_dir / "auth.json", LOGIN)
        async with open_supervisor(runner=kind(pi.command, env=server.env)) as supervisor:
            yield supervisor, server


@pytest.mark.parametrize(
    ("kind", "api"),
    [
        (PROCESS, "openai-completions"),
        (HOST, "anthropic-messages"),
        extended(HOST, "openai-completions"),
        extended(PROCESS, "anthropic-messages"),
        extended(PROCESS, "openai-responses"),
        extended(HOST, "openai-responses"),
    ],
)
async def test_a_server_is_reached_with_no_file_and_its_key_is_written_nowhere(
    pi, kind, api, tmp_path, temp_root, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    seen_outside = []

    def script(request):
        if request.turn:
            return f"the key is {server.api_key}"
        for process in psutil.Process().children(recursive=True):
            seen_outside.extend(process.cmdline())
        seen_outside.extend(texts_of_files(temp_root))
        return bash("env")

    async with open_scripted_model(script, api=api) as server:
        (server.agent_dir / "models.json").unlink()
        for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):  # Their settings have the key too.
            shutil.rmtree(server.env[name])
        monkeypatch.setenv("TENANT", server.api_key)  # This name does not make the value a secret.
        model = served_by(
            server,
            "lab/qwen:8b",
            api=api,
            context_window=8192,
            cost={"input": 1000, "output": 5000},
            temperature=0,
            max_output_tokens=2000,
        )
        runner = kind(pi.command, env={"NO_PROXY": "127.0.0.1"})
        async with open_supervisor(runner=runner, store="store.db") as supervisor:
            result = await supervisor.run(Task("task", model=model, budget=Budget(cost=1)))
    assert result.output == "the key is [secret:api_key]", result.error
    assert result.model == f"{server.base_url.split('/')[2]}/lab/qwen:8b"
    assert result.usage.cost == pytest.approx(0.4)
    assert [*map(settings_of, server.requests)] == [("lab/qwen:8b", 0, 2000)] * 2
    [variables] = server.requests[-1].tool_results
    assert "PATH=" in variables
    everything = [variables, repr(result), caplog.text, *seen_outside, *texts_of_files(tmp_path)]
    assert not [text for text in everything if server.api_key in text]


def texts_of_files(folder):
    return [file.read_text("latin-1") for file in folder.rglob("*") if file.is_file()]


@pytest.mark.parametrize(
    ("pi", "kind"),
    [
        (PINNED, HOST),
        extended(PINNED, PROCESS),
        *(extended_if(*case) for case in other_versions((PROCESS, HOST), turn=1)),
    ],
    indirect=["pi"],
)
async def test_a_tenants_key_comes_before_the_login_and_serves_no_sibling(pi, kind):
    async with open_anthropic(pi, kind, obey) as (supervisor, server):
        model = Model(CLAUDE, api_key=server.api_key)
        tenant = await hanging(supervisor, model=model)
        for other in (CLAUDE, Model(CLAUDE, max_output_tokens=50), Model(CLAUDE, api_key="wrong")):
            sibling = await supervisor.run(Task("sibling", model=other))
            assert sibling.stop_reason == "model_error"
        assert (await supervisor.run(Task("again", model=model))).value == "again"
        tenant.cancel()
    assert [request.prompt for request in server.requests] == ["hang", "again"]


@ON_EACH_VERSION
async def test_siblings_in_a_host_have_neither_the_server_nor_the_settings_of_a_model(pi):
    async with open_scripted_model(obey) as server, pi.open(obey, kind=AutoRunner) as opened:
        supervisor, usual = opened
        own = await hanging(supervisor, model=served_by(server, "only-here", temperature=1))
        warm = await supervisor.run(Task("warm", model=Model("scripted-1", temperature=0.5)))
        plain = await supervisor.run("plain")
        assert_refused(await supervisor.run(Task("task", model="only-here")), "not found")
        own.cancel()
    assert {warm.runtime, plain.runtime, own.result.runtime} == {HOST.name}
    assert [request.temperature for request in usual.requests] == [0.5, None]


@ON_EACH_VERSION
async def test_a_key_in_the_tasks_env_comes_before_the_login(pi):
    async with open_anthropic(pi, PROCESS, obey) as (supervisor, server):
        env = {"ANTHROPIC_API_KEY": server.api_key}
        assert (await supervisor.run(Task("task", model=CLAUDE, env=env))).value == "task"


@pytest.mark.extended
async def test_other_credentials_in_the_tasks_env_are_used_or_refused_or_left_alone(pi):
    async with open_anthropic(pi, PROCESS, obey) as (supervisor, server):
        env = {"ANTHROPIC_AUTH_TOKEN": server.api_key}
        result = await supervisor.run(Task("token", model=CLAUDE, env=env))
        assert_refused(result, "stored login in place of the task's ANTHROPIC_AUTH_TOKEN")
        login = {"anthropic": {"type": "api_key", "key": server.api_key}}
        write(server.agent_dir / "auth.json", login)
        env = {"OPENAI_API_KEY": "for-another-provider-1"}
        assert (await supervisor.run(Task("task", model=CLAUDE, env=env))).value == "task"


@on_both(sample=HOST)
async def test_what_pi_would_leave_out_is_refused(pi, kind):
    async with open_anthropic(pi, kind, obey) as (supervisor, server):
        model = Model(CLAUDE, api_key=server.api_key, temperature=0, max_output_tokens=300)
        result = await supervisor.run(Task("task", model=model, thinking="high"))
        assert_refused(result, "leave the temperature out")
        result = await supervisor.run(Task("task", model=Model("nobody/qwen", api_key="key")))
        assert 'Unknown provider "nobody"' in result.error
        free = served_by(server, api="anthropic-messages")
        result = await supervisor.run(Task("task", model=free, budget=Budget(cost=1)))
        assert_refused(result, "has no price", "no_price")
        assert server.requests == []
        assert (await supervisor.run(Task("task", model=model, thinking="off"))).value == "task"
    assert [*map(settings_of, server.requests)] == [("claude-haiku-4-5", 0, 300)]


@on_both(sample=HOST)
async def test_a_window_that_leaves_no_room_for_a_reply_is_refused(pi, kind):
    async with pi.open(obey, kind=kind) as (supervisor, server):
        set_models(server, {"id": "scripted-1", "contextWindow": 4096})
        (server.agent_dir / "settings.json").unlink()  # Pi takes the only model that it has.
        for model in (None, served_by(server, context_window=4096)):
            result = await supervisor.run(Task("task", model=model))
            assert_refused(result, "window of 4,096 tokens")
            assert "Serve the model with a larger context" in result.error
    assert server.requests == []


async def test_doctor_does_not_call_a_model_with_such_a_window_usable(pi):
    async with open_scripted_model({}) as server:
        set_models(server, {"id": "scripted-1", "contextWindow": 4096})
        code, out, _ = await cli("doctor", env={**server.env, **using(pi.command)})
    assert (code, "usable" in out) == (1, False)
    assert "FIX Models  1 with a context window too small for Pi: scripted/scripted-1" in out
    assert "larger context" in out


@on_both(sample=HOST)
async def test_subagents_and_a_fallback_stay_on_the_server(pi, kind):
    calls = relay(subagent("below"), subagent("named", agent="small"))

    def script(request):
        return HttpError(404, "no such model") if request.model == "gone" else answer(request)

    answer = by_prompt({"above": calls})
    async with open_scripted_model(script) as server, pi.open({}, kind=kind) as (supervisor, usual):
        write(
            usual.agent_dir / "agents/small.md",
            "---\nname: small\ndescription: d\nmodel: tiny\n---\nBe brief.",
        )
        model = served_by(server, "gone", temperature=0)
        retries = Retries(1, delay=0, fallback_models=["qwen"])
        result = await supervisor.run(Task("above", model=model, delegate=True, retries=retries))
    assert "named" in result.value
    asked = {(each.prompt, each.model, each.temperature) for each in server.requests}
    assert asked == {
        ("above", "gone", 0),
        ("above", "qwen", 0),
        ("below", "qwen", 0),
        ("named", "tiny", 0),
    }


@on_both(sample=HOST)
async def test_a_conversation_goes_on_only_with_its_model_given_again(pi, kind):
    async with open_anthropic(pi, kind, lambda request: "|".join(request.user_messages)) as opened:
        supervisor, server = opened
        model = Model(CLAUDE, api_key=server.api_key)
        first = await supervisor.run(Task("one", model=model))
        result = await supervisor.run(Task("two", context=Continued(first.id)))
        assert_refused(result, "had a Model", "session_error")
        result = await supervisor.run(Task("two", context=Continued(first.id), model=model))
        assert result.value == "one|two"


@pytest.mark.extended
@pytest.mark.parametrize("kind", [PROCESS, HOST])
async def test_a_subagent_with_an_agent_file_keeps_the_key_when_its_retry_goes_on(pi, kind):
    async def helper() -> str:
        task = Task("below", agent="plain", tools=["bash"], retries=Retries(1, delay=0))
        return (await supervisor.run(task)).value

    def script(request):
        if request.prompt == "above":
            return request.tool_results[-1] if request.turn else Call("helper", {})
        if len(request.user_messages) > 1:
            return "went on"
        return HttpError(400, "odd") if request.turn else bash("true")

    async with open_anthropic(pi, kind, script) as (supervisor, server):
        write(server.agent_dir / "agents/plain.md", "---\nname: plain\ndescription: d\n---\nWork.")
        model = Model(CLAUDE, api_key=server.api_key)
        result = await supervisor.run(Task("above", model=model, tools=[helper, "bash"]))
    assert result.value == "went on"


@pytest.mark.extended
async def test_a_detached_child_has_its_model(pi, tmp_path):
    async with (
        open_scripted_model(obey) as server,
        pi.open({}, store="store.db") as (supervisor, _),
    ):
        context = Persistent("night", tmp_path / "sessions")
        task = Task("task", model=served_by(server), context=context, on_shutdown="detach")
        assert (await supervisor.run(task)).value == "task"
    assert not [text for text in texts_of_files(tmp_path) if server.api_key in text]


@ON_RAY
async def test_a_child_on_ray_has_its_model(cluster):
    async with open_scripted_model(obey) as server:
        local = PROCESS(real_pi(PINNED).command, env={"NO_PROXY": "127.0.0.1"})
        async with open_supervisor(runner=cluster.runner(local)) as supervisor:
            result = await supervisor.run(Task("task", model=served_by(server, temperature=0)))
    assert (result.value, server.requests[0].temperature) == ("task", 0)


async def test_the_command_line_reaches_a_server_and_resumes_across_a_change_of_key(model):
    async with open_scripted_model(obey) as server, model({}):
        flags = ["--base-url", server.base_url, "--api-key-env", "TENANT", "--model", "{size}"]
        Path("rows.csv").write_text("prompt,size\none,lab/big\n")
        batch = ["batch", "rows.csv", *flags, "--max-output-tokens", "99", "--resume"]
        env = {"TENANT": server.api_key}
        code, out, err = await cli(*batch, "--temperature", "0", env=env)
        assert (code, results(out)[0]["output"]) == (0, "one"), err
        code, _, err = await cli(*batch, "--temperature", "0", env={"TENANT": "a-rotated-key-1"})
        assert code == 0, err
        code, _, err = await cli(*batch, "--temperature", "1", env=env)
        assert (code, "--temperature" in err) == (2, True), err
        code, out, err = await cli("run", "two", *flags, "--context-window", "9000", env=env)
        assert (code, out) == (0, "two\n"), err
    first, second = server.requests
    assert settings_of(first) == ("lab/big", 0, 99)
    assert second.max_output_tokens < 9000


@pytest.mark.extended
@pytest.mark.parametrize("kind", [PROCESS, HOST])
async def test_a_summary_is_made_with_the_tasks_key_and_is_not_held_to_the_reply_limit(pi, kind):
    def script(request):
        if not request.tools:
            return "A summary."
        return "done" if request.turn else Reply("word " * 400, input_tokens=195_000)

    async with open_anthropic(pi, kind, script) as (supervisor, server):
        set_settings(server.agent_dir / "settings.json", compaction={"keepRecentTokens": 1})
        model = Model(CLAUDE, api_key=server.api_key, max_output_tokens=700)
        async with supervisor.conversation(model=model, thinking="off") as conversation:
            for prompt in ("one", "two"):
                assert (await conversation.send(prompt).wait()).value
    summaries = [each for each in server.requests if not each.tools]
    assert server.requests[0].max_output_tokens == 700
    assert summaries
    assert all(each.max_output_tokens != 700 for each in summaries)


@pytest.mark.extended
@pytest.mark.parametrize("kind", [PROCESS, HOST])
async def test_a_server_needs_no_key_gets_none_of_the_users_and_may_think(pi, kind, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-own-key-1")
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
    runner = kind(pi.command, env={"NO_PROXY": "127.0.0.1"})
    async with listener, open_supervisor(runner=runner) as supervisor:
        model = Model("qwen", base_url=url, max_output_tokens=77)
        child = supervisor.spawn(Task("task", model=model, thinking="high"))
        async with await listener.accept() as stream:
            request = await read_until(stream, '"reasoning_effort":"high"')
            child.cancel()
    assert b"the-users-own-key-1" not in request
    assert b'"max_tokens":77' in request  # Ollama knows the limit by no other name.
    assert b'"role":"system"' in request


@pytest.mark.extended
@pytest.mark.parametrize("kind", [PROCESS, HOST])
async def test_a_key_does_not_go_to_another_provider_that_lists_the_same_name(pi, kind):
    async with open_anthropic(pi, kind, lambda request: request.model) as (supervisor, server):
        reseller = {"baseUrl": server.base_url, "api": "anthropic-messages", "apiKey": "other"}
        providers = {
            "anthropic": {"baseUrl": server.base_url},
            "reseller": {**reseller, "models": [{"id": CLAUDE}]},
        }
        write(server.agent_dir / "models.json", {"providers": providers})
        (server.agent_dir / "auth.json").unlink()
        result = await supervisor.run(Task("task", model=Model(CLAUDE, api_key=server.api_key)))
    assert (result.value, result.model) == ("claude-haiku-4-5", CLAUDE)
