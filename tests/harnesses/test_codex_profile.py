"""The profile of Codex, with no process."""

import json
import tomllib
from datetime import datetime
from pathlib import Path

import pytest

from nursery_agents import Model, Task
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents._values.usage import Usage
from nursery_agents.acp.codex import CodexProfile
from nursery_agents.acp.codex.errors import read_failure
from nursery_agents.acp.connection import RemoteError
from nursery_agents.acp.start import Start
from nursery_agents.acp.turn import Turn
from nursery_agents.acp.updates import Updates
from nursery_agents.process.sandbox import Layout
from tests.support import git

SERVER = {"base_url": "http://localhost:1/v1", "api": "openai-responses"}
TOKENS = '{"tokens": {"refresh_token": "refresh"}}'
NOON = datetime(2027, 1, 1, 12).timestamp()


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


@pytest.fixture
def prepare(user, tmp_path_factory):
    """Give a function that prepares a start, and returns its variables and its private home."""

    def prepare(settings="", env=None, layout=None, **fields):
        (user / "config.toml").write_text(settings)
        profile = CodexProfile(Task("task", harness="codex", **{"cwd": Path.cwd(), **fields}))
        env = {"CODEX_HOME": str(user), **({"OPENAI_API_KEY": "key"} if env is None else env)}
        start = Start(env, (), tmp_path_factory.mktemp("scratch"), layout)
        profile.prepare(start)
        return start.env, profile.home

    return prepare


def play(updates, reply, **fields):
    """Return the verdict on a turn, its last message, and its usage so far at each message."""
    reports = []
    profile = CodexProfile(Task("task", harness="codex", **fields))
    turn = Turn("child", reports.append, "openai/model")
    reader = Updates(turn, profile)
    for update in updates:
        if not profile.take_notification("session/update", {"update": update}, turn):
            reader.take(update)
    verdict = turn.end(profile.end_turn(reply, turn))
    messages = [r for r in reports if r.type == "message_ended" and r.role == "assistant"]
    totals = [sum((m.usage for m in messages[: n + 1]), Usage()) for n in range(len(messages))]
    corrections = [report.usage for report in reports if report.type == "spent"]
    totals[-1] = sum(corrections, totals[-1])
    assert all(message.usage.input_tokens >= 0 for message in messages)
    return verdict, messages[-1], totals


def says(text, message_id=None):
    content = {"type": "text", "text": text}
    return {"sessionUpdate": "agent_message_chunk", "messageId": message_id, "content": content}


def used(tokens):
    return {"sessionUpdate": "usage_update", "used": tokens, "size": 1000}


def command(call_id):
    call = {"toolCallId": call_id, "name": "exec_command", "kind": "execute", "title": "true"}
    return [
        {"sessionUpdate": "tool_call", "status": "in_progress", **call},
        {"sessionUpdate": "tool_call_update", "status": "completed", "toolCallId": call_id},
    ]


FAILED = {
    "sessionUpdate": "session_info_update",
    "_meta": {"codex": {"threadStatus": {"type": "systemError"}}},
}
END = {"stopReason": "end_turn"}


@pytest.mark.parametrize(
    ("text", "kind", "status"),
    [
        ("exceeded retry limit, last status: 429 Too Many Requests", "rate_limit", 429),
        ("unexpected status 503 Service Unavailable: boom, url: http://x/v1", "outage", 503),
        ("unexpected status 402 Payment Required: Pay up, url: http://x/v1", "no_credit", 402),
        ("We\u2019re currently experiencing high demand, which may cause errors.", "outage", 500),
        ("stream disconnected before completion: Transport error: network error", "outage", None),
        ("Connection failed: error sending request", "outage", None),
        ("Quota exceeded. Check your plan and billing details.", "no_credit", 429),
        ("The model `x` does not exist or you do not have access to it.", "no_such_model", None),
        ("Codex ran out of room in the model's context window.", "context_overflow", None),
        ("out of order", "other", None),
    ],
)
def test_an_error_has_its_kind(text, kind, status):
    error = read_failure(text, at=NOON).provider_error
    assert (error.kind, error.status) == (kind, status)


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("at 12:30 PM", datetime(2027, 1, 1, 12, 30, 59).timestamp()),
        ("at Jan 2nd, 2027 12:05 AM", datetime(2027, 1, 2, 0, 5, 59).timestamp()),
        ("at Xyz 2nd, 2027 1:05 AM", None),
        ("later", None),
    ],
)
def test_a_usage_limit_has_its_end(when, expected):
    error = read_failure(f"You\u2019ve hit your usage limit. Try again {when}.", at=NOON)
    assert (error.provider_error.kind, error.provider_error.retry_at) == ("usage_limit", expected)


@pytest.mark.parametrize("signs", [[FAILED], [says("out of order")], [FAILED, says("no")]])
def test_either_sign_of_a_failure_is_enough(signs):
    verdict, message, _ = play([says("Half an answer", "1"), *signs], END)
    assert (verdict.stop_reason, message.text) == ("model_error", "")


def test_an_answer_that_is_cut_off_keeps_its_text():
    error = says("Incomplete response returned, reason: max_output_tokens\n\n")
    verdict, message, _ = play([says("Half", "1"), used(0), FAILED, error], END)
    assert (verdict.stop_reason, message.text) == ("token_limit", "Half")


def test_the_reply_to_a_command_is_the_answer():
    verdict, message, _ = play([says("**Model:** x")], END, allow_commands=True)
    assert (verdict.stop_reason, message.text) == ("finished", "**Model:** x")


def test_an_overflow_costs_no_tokens():
    updates = [*command("a"), used(120), used(1000), FAILED, says("Codex ran out of room")]
    usage = {"totalTokens": 1000, "inputTokens": 100, "outputTokens": 20}
    *_, totals = play(updates, {**END, "usage": usage})
    assert totals[-1] == Usage(input_tokens=100, output_tokens=20, turns=1)


def test_usage_is_estimated_at_each_model_call_and_exact_at_the_end():
    # The first call runs two commands, and the second calls a tool that the adapter hides.
    updates = [
        used(7),
        *command("a"),
        *command("b"),
        used(100),
        used(200),
        says("Hi", "1"),
        used(300),
    ]
    usage = {"inputTokens": 150, "cachedReadTokens": 400, "outputTokens": 50}
    model = Model("x", cost={"input": 2, "output": 10, "cache_read": 1}, **SERVER)
    _, message, totals = play(updates, {**END, "usage": usage}, model=model)
    assert [(each.turns, each.total_tokens) for each in totals] == [(1, 0), (2, 300), (3, 600)]
    assert [each.cost * 1e6 for each in totals] == pytest.approx([0, 300, 1200])
    assert (message.text, totals[-1].input_tokens, totals[-1].output_tokens) == ("Hi", 150, 50)


def test_a_turn_that_ends_in_an_error_keeps_the_estimate():
    _, message, totals = play([*command("a"), used(120)], RemoteError({"code": -32000}))
    assert (message.provider_error.kind, totals[-1].total_tokens) == ("auth", 120)


def test_only_the_adapter_can_mark_a_call_as_ours():
    profile = CodexProfile(Task("task", harness="codex"))
    call = {"title": "nursery_agents: f", "rawInput": {"server": "nursery_agents"}}
    assert not profile.is_call_of_supervisor(call)
    assert profile.is_call_of_supervisor({**call, "_meta": {"is_mcp_tool_call": True}})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": ["read", "grep"]}, 'Add "bash"'),
        ({"tools": ["bash", "Bash"]}, "no tool 'Bash'"),
        ({"model": Model("x", base_url="http://localhost:1")}, "openai-responses"),
        ({"model": Model("x", temperature=0)}, "`temperature`"),
        ({"mcp": {"db": {"command": "db"}}}, "`mcp`"),
    ],
)
def test_what_cannot_be_kept_is_refused(fields, words):
    assert words in CodexProfile(Task("task", harness="codex", **fields)).explain_refusal()


def test_the_users_secrets_reach_no_file_and_no_argument(prepare):
    env, home = prepare(
        """
        model_provider = "mine"
        "odd key" = {list = [1.5, true, "\\u007f\\n\\U0001F600"]}
        shell_environment_policy.set.TOKEN = "secret-1"
        mcp_servers.db = {command = "db", env.TOKEN = "secret-2"}
        model_providers.mine = {name = "Mine", experimental_bearer_token = "secret-3"}
        model_providers.other = {name = "Other", experimental_bearer_token = "secret-4"}
        """
    )
    text = (home / "config.toml").read_text()
    assert "secret-" not in text
    assert tomllib.loads(text)["odd key"] == {"list": [1.5, True, "\x7f\n\U0001f600"]}
    session = json.loads(env["CODEX_CONFIG"])
    assert session["mcp_servers"]["db"]["env"] == {"TOKEN": "secret-2"}
    [provider] = session["model_providers"].values()  # The adapter makes an argument of this.
    assert ("secret-" in str(provider), env[provider["env_key"]]) == (False, "secret-3")


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [("a/b", "mine", "a/b"), ("mine/a/b", "mine", "a/b"), ("openai/b", "nursery_agents", "b")],
)
def test_a_models_name_may_start_with_a_provider(prepare, name, provider, model):
    env, _ = prepare("model_provider = 'mine'\nmodel_providers.mine.name = 'Mine'", model=name)
    session = json.loads(env["CODEX_CONFIG"])
    assert (session["model_provider"], session["model"]) == (provider, model)


@pytest.mark.parametrize(
    ("settings", "variable"),
    [("", "OPENAI_API_KEY"), ("model_provider = 'p'\nmodel_providers.p.env_key = 'P'", "P")],
)
def test_a_missing_key_is_named(prepare, settings, variable):
    with pytest.raises(CannotStartError, match=f"No API key for Codex. Set {variable}"):
        prepare(settings, env={})


def test_a_login_stays_in_the_users_file_and_out_of_a_sandbox(prepare, user):
    (user / "auth.json").write_text(TOKENS)
    env, home = prepare()
    assert ((home / "auth.json").readlink(), "CODEX_API_KEY" in env) == (user / "auth.json", False)
    assert (home / "auth.lock").readlink() == user / "auth.lock"
    with pytest.raises(CannotStartError, match="Set CODEX_API_KEY"):
        prepare(layout=Layout(is_whole=True))
    env, home = prepare(model=Model("openai/x", api_key="the task's"))
    assert (env["CODEX_API_KEY"], (home / "auth.json").exists()) == ("the task's", False)


@pytest.mark.parametrize("settings", ["=", "model_providers = 1", "model_catalog_json = 1"])
def test_bad_settings_get_a_clear_error(prepare, settings):
    with pytest.raises(CannotStartError, match=r"TOML|in its settings"):
        prepare(settings)


def test_a_linked_worktree_has_the_trust_of_its_repository(prepare, repository, tmp_path_factory):
    linked, forged = tmp_path_factory.mktemp("linked"), tmp_path_factory.mktemp("forged")
    git("worktree", "add", str(linked))
    (forged / ".git").write_text((linked / ".git").read_text())
    for folder in (linked, forged):
        (folder / ".codex/rules").mkdir(parents=True)
    trust = f"projects.'{Path.cwd()}'.trust_level = 'trusted'"
    _, home = prepare(trust, cwd=linked)
    projects = tomllib.loads((home / "config.toml").read_text())["projects"]
    assert projects == {str(linked): {"trust_level": "trusted"}}
    with pytest.raises(CannotStartError, match="not trusted"):
        prepare(trust, cwd=forged)


def test_the_users_defaults_are_described_unless_the_task_has_its_own(user):
    (user / "config.toml").write_text("model = 'a'\nmodel_reasoning_effort = 'low'")
    env = {"CODEX_HOME": str(user)}
    task = Task("task", harness="codex", thinking="high")
    assert CodexProfile(task).describe_defaults(env) == {"model": "a"}
