"""Claude Code's profile, with no process: the test plays the adapter."""

import json
from pathlib import Path

import pytest

from nursery_agents import Budget, Model, ProviderError, Task, Usage, events
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents.acp.claude import ClaudeProfile
from nursery_agents.acp.session_settings import SessionSettings
from nursery_agents.acp.start import Start
from nursery_agents.runners import Asked, Failed
from nursery_agents.testing import _claude
from tests.harnesses.played_agent import PlayedAgent

SERVER = {"base_url": "http://localhost:1", "api": "anthropic-messages"}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("user", "scratch", "outer/project/.git"):
        Path(name).mkdir(parents=True)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def profile_of(**fields):
    return ClaudeProfile(Task("task", harness="claude", cwd=Path.cwd() / "outer/project", **fields))


def prepared(**fields):
    """Return a profile whose process is set up, with its options and its environment."""
    profile = profile_of(**fields)
    start = Start({"CLAUDE_CONFIG_DIR": "user"}, (), Path.cwd() / "scratch", None)
    profile.prepare(start)
    return profile, profile.session_options()["_meta"]["claudeCode"]["options"], start.env


class Adapter(PlayedAgent):
    """Claude Code's adapter."""

    def __init__(self, **fields):
        super().__init__(prepared(**fields)[0], "anthropic/m")

    def sdk(self, kind, **fields):
        self.send(method="_claude/sdkMessage", params={"message": {"type": kind, **fields}})

    def event(self, kind, **fields):
        self.sdk("stream_event", event={"type": kind, **fields})

    def begin(self, text):
        usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 1}
        self.event("message_start", message={"id": text, "model": "m", "usage": usage})
        self.event("content_block_delta", delta={"type": "text_delta", "text": text})

    def finish(self, text, reason="end_turn"):
        self.sdk("assistant", message={"id": text, "content": [{"text": text}]})
        self.event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 20})
        self.event("message_stop")

    def reply(self, text, reason="end_turn"):
        self.begin(text)
        self.finish(text, reason)

    def ask(self, name, **arguments):
        call = {"toolCallId": name, "name": name, "title": "submit_answer", "rawInput": arguments}
        self.send(id=name, method="session/request_permission", params={"toolCall": call})

    def end(self, **result):
        """End the turn as a success, and return the verdict and the last message."""
        self.sdk("result", **result)
        self.send(id=1, result={"stopReason": "end_turn"})
        return self.reports[-1], self.reports[-2]


def test_the_answer_is_all_that_the_model_wrote_last_and_nothing_else():
    adapter = Adapter()
    adapter.reply("Before a hook's objection.")
    adapter.reply("One, ", "max_tokens")
    adapter.begin("lost")
    adapter.reply("two.")
    for update in (
        {"sessionUpdate": "agent_message_chunk", "content": {"text": "Warning"}},
        {"sessionUpdate": "tool_call", "toolCallId": "compaction", "status": "completed"},
    ):
        adapter.send(method="session/update", params={"sessionId": "s", "update": update})
    adapter.sdk("assistant", message={"model": "<synthetic>", "content": [{"text": "Note"}]})
    verdict, last = adapter.end()
    assert (verdict.stop_reason, last.text, last.usage.turns) == ("finished", "One, two.", 3)


def test_a_call_starts_after_its_message_and_is_known_by_its_exact_name():
    adapter = Adapter(approve=lambda request: True, output_type=int)
    adapter.begin("Editing.")
    adapter.ask("Edit", file_path="a", old_string="x", new_string="y")
    adapter.ask("mcp__nursery_agents__submit_answer")
    adapter.ask("mcp__nursery_agents__other__tool")
    assert isinstance(adapter.reports[-1], events.TextDelta)
    adapter.finish("Editing.", "tool_use")
    message, started, *_ = adapter.reports[-5:]
    assert (message.usage.output_tokens, message.usage.turns) == (20, 1)
    assert started.arguments == {"path": "a", "edits": [{"oldText": "x", "newText": "y"}]}
    asked = [each.name for each in adapter.reports if isinstance(each, Asked)]
    assert asked == ["edit", "mcp__nursery_agents__other__tool"]


@pytest.mark.parametrize(
    ("code", "status", "text", "kind"),
    [
        ("rate_limit", 429, "API Error: Request rejected (429) · slow down", "rate_limit"),
        ("authentication_failed", 401, "Invalid API key · Fix external API key", "auth"),
        ("authentication_failed", 403, "Failed to authenticate. API Error: 403 no", "other"),
        ("billing_error", 400, "Credit balance is too low", "no_credit"),
        ("model_not_found", 404, "There's an issue with the selected model (m).", "no_such_model"),
        ("invalid_request", 400, "Prompt is too long", "context_overflow"),
        ("unknown", 400, "API Error: 400 You have reached your API usage limits.", "usage_limit"),
        ("server_error", None, "API Error: The response above may be incomplete.", "outage"),
    ],
)
def test_an_error_is_no_answer_whatever_the_adapter_replies(code, status, text, kind):
    adapter = Adapter()
    message = {"model": "<synthetic>", "content": [{"text": text}]}
    adapter.sdk("assistant", error=code, api_error_status=status, message=message)
    verdict, last = adapter.end()
    assert (verdict.stop_reason, verdict.error, last.text) == ("model_error", text, "")
    assert last.provider_error == ProviderError(kind, status)


def test_a_plans_limit_has_its_time():
    adapter = Adapter()
    adapter.sdk("rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": 2e9})
    adapter.sdk("assistant", error="rate_limit", api_error_status=429)
    assert adapter.end()[1].provider_error == ProviderError("usage_limit", 429, 2e9)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"terminal_reason": "hook_stopped"}, "aborted"),
        ({"subtype": "error_max_budget_usd", "stop_reason": "tool_use"}, "budget_exceeded"),
        ({"subtype": "error_max_budget_usd", "stop_reason": "end_turn"}, "finished"),
    ],
)
def test_a_turn_that_claude_code_stops(result, reason):
    adapter = Adapter()
    adapter.reply("So far.")
    assert adapter.end(**result)[0].stop_reason == reason


def test_python_tools_that_are_not_connected_fail_the_child():
    adapter = Adapter()
    servers = [{"name": "nursery_agents", "status": "failed"}]
    adapter.sdk("system", subtype="init", mcp_servers=servers)
    assert isinstance(adapter.reports[-1], Failed)


@pytest.mark.parametrize(
    ("model", "basis", "cost"),
    [
        (None, "list", 0.5),
        (None, "unknown", 0),
        (Model("m", **SERVER), "list", 0),
        (Model("m", **SERVER, cost={"input": 1000, "output": 0, "cache_read": 100}), "list", 0.4),
    ],
)
def test_the_result_adds_the_cost_and_the_calls_that_were_not_shown(model, basis, cost):
    adapter = Adapter(model=model)
    adapter.reply("Done.")
    usage = {"inputTokens": 300, "outputTokens": 50, "cacheReadInputTokens": 1000}
    by_model = {"m": {**usage, "costUSD": 0.5, "costBasis": basis}}
    _, last = adapter.end(model_usage_since_last_result=by_model, total_cost_usd=9)
    tokens = {"input_tokens": 300, "output_tokens": 50, "cache_read_tokens": 1000}
    assert last.usage == Usage(**tokens, cost=pytest.approx(cost), turns=1)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"tools": ["Bash"]}, "only bash, read"),
        ({"tools": ["mcp__db__query"]}, "no tool 'mcp__db__query'"),
        ({"tools": ["read", "ls"]}, 'Add "find"'),
        ({"thinking": "minimal"}, "'low'"),
        ({"model": Model("m", temperature=0)}, "temperature"),
        ({"model": Model("m", base_url="http://localhost:1")}, "anthropic-messages"),
        ({"model": Model("openai/m", api_key="key")}, "anthropic/ID"),
    ],
)
def test_what_cannot_be_kept_is_refused(fields, advice):
    assert advice in profile_of(**fields).explain_refusal()


def test_a_read_only_list_leaves_out_the_users_servers():
    write("user/.claude.json", {"mcpServers": {"db": {"command": "db"}}})
    fields = {"tools": ["read", "grep", "find", "ls"], "budget": Budget(cost=2)}
    profile, options, _ = prepared(**fields)
    assert profile.explain_refusal() is None
    assert (options["tools"], options["strictMcpConfig"]) == (["Read", "Grep", "Glob"], True)
    assert options["maxBudgetUsd"] == 2


def test_no_secret_of_the_users_state_reaches_a_file_or_an_argument():
    server = {"type": "http", "url": "http://db/SECRET-1", "headers": {"A": "${NO:-SECRET-2}"}}
    write("user/.claude.json", {"primaryApiKey": "SECRET-3", "mcpServers": {"db": server}})
    profile, options, env = prepared()
    written = [path.read_text() for path in profile.home.iterdir()]
    assert "SECRET" not in json.dumps([options, written])
    assert {"http://db/SECRET-1", "SECRET-2", "SECRET-3"} <= set(env.values())


def test_a_server_with_no_key_does_not_get_the_users():
    write("user/.claude.json", {"primaryApiKey": "SECRET"})
    _, options, env = prepared(model=Model("m", **SERVER))
    assert "SECRET" not in env.values()
    assert options["settings"]["env"]["ANTHROPIC_API_KEY"] == ""


@pytest.mark.parametrize(("folder", "is_trusted"), [("outer/project", True), ("outer", False)])
def test_trust_does_not_reach_into_a_repository(folder, is_trusted):
    trust = {str(Path(folder).resolve()): {"hasTrustDialogAccepted": True}}
    write("user/.claude.json", {"projects": trust})
    assert ("project" in prepared()[1]["settingSources"]) == is_trusted


@pytest.mark.parametrize(
    ("file", "content", "error"),
    [
        ("user/settings.json", {"hooks": {"PermissionRequest": [{}]}}, "PermissionRequest"),
        ("user/skills/a/SKILL.md", "---\nhooks:\n  PermissionRequest: []\n---", "SKILL.md"),
        ("user/settings.json", [], "not a JSON object"),
        ("outer/project/.claude/settings.json", {"availableModels": []}, "Trust the project"),
    ],
)
def test_settings_that_would_break_a_promise_are_refused(file, content, error):
    write(file, content)
    with pytest.raises(CannotStartError, match=error):
        prepared(approve=lambda request: True)


@pytest.mark.parametrize(("level", "levels"), [("off", [{"value": "low"}]), ("low", [])])
def test_a_thinking_level_that_the_model_lacks_is_refused(level, levels):
    offer = {
        "modes": {"availableModes": [{"id": "default"}]},
        "configOptions": [{"category": "thought_level", "options": levels}],
    }
    profile, *_ = prepared(model="m", thinking=level)
    with pytest.raises(CannotStartError, match=f"no thinking level '{level}'"):
        list(profile.configure(SessionSettings("s", offer)))


def test_the_defaults_are_those_that_the_task_leaves_open():
    write("user/settings.json", {"model": "opus", "effortLevel": "low"})
    env = {"CLAUDE_CONFIG_DIR": "user"}
    assert profile_of().describe_defaults(env) == {"model": "opus", "thinking": "low"}
    assert profile_of(model="haiku").describe_defaults(env) == {"thinking": "low"}


def test_a_script_sees_the_conversation_without_claude_codes_additions():
    def message(role, *parts):
        blocks = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        return {"role": role, "content": blocks}

    def result(index):
        return {"type": "tool_result", "tool_use_id": f"call_7_{index}", "content": str(index)}

    messages = [
        message("user", "<system-reminder>Rules</system-reminder>", "task\n", "more"),
        message("system", "Environment"),
        message("assistant", "Looking."),
        message("user", result(1), result(0), "[Request interrupted by user]"),
    ]
    request = _claude.read_request(json.dumps({"model": "m", "messages": messages}).encode())
    assert (request.user_messages, request.tool_results) == (("task", "more"), ("0", "1"))
    assert (request.turn, "Rules" in request.system_prompt) == (1, True)
