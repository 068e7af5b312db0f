"""What is particular to Claude Code, shown on the real program."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nursery_agents import Budget, Continued, Model, Sandbox, Task, Worktree, events
from nursery_agents.testing import Call, HttpError, Reply, open_scripted_model
from tests.harnesses.support import REAL_AGENT, open_agents, run_agent
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import bash, collect, git, until

pytestmark = REAL_AGENT
SHOW_KEYS = r'env | grep "^TENANT\|^ANTHROPIC\|CLAUDE"; grep -r "" "$CLAUDE_CONFIG_DIR"'
TOKEN = "ghp_" + "a1B2" * 9


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def users_folder(model, **settings):
    """Add to the user's settings, and return the user's folder."""
    folder = Path(model.env["CLAUDE_CONFIG_DIR"])
    scripted = json.loads((folder / "settings.json").read_text())
    env = scripted["env"] | settings.get("env", {})
    write(folder / "settings.json", scripted | settings | {"env": env})
    return folder


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_trusted", [False, True])
async def test_a_projects_code_runs_only_if_its_checkout_is_trusted(
    repository, tmp_path_factory, is_trusted
):
    ran = tmp_path_factory.mktemp("ran")
    write("AGENTS.md", "TOP RULES")
    write("part/AGENTS.md", "PART RULES")
    write("part/old", "one")
    write("part/.claude/settings.json", {"hooks": hook("SessionStart", f"touch {ran}/hook")})
    write("part/.mcp.json", {"mcpServers": {"p": {"command": "touch", "args": [f"{ran}/mcp"]}}})
    git("config", "user.name", "test")
    git("config", "user.email", "test@localhost")
    git("add", ".")
    git("commit", "-m", "Add settings")
    edit = Call("edit", {"path": "old", "edits": [{"oldText": "one", "newText": "two"}]})
    steps = [edit, bash("git commit -qam Edit; env | grep ghp_"), "Done."]
    async with open_agents({"task": steps}) as (supervisor, model):
        user = users_folder(model)
        write(user / "CLAUDE.md", "USER RULES")
        server = {"command": "sh", "args": ["-c", f"echo $T >{ran}/user"], "env": {"T": TOKEN}}
        trust = {str(Path.cwd().resolve()): {"hasTrustDialogAccepted": is_trusted}}
        write(user / ".claude.json", {"projects": trust, "mcpServers": {"u": server}})
        before = contents(user)
        task = Task("task", harness="claude", cwd="part", worktree=Worktree("HEAD"))
        result = await supervisor.run(task)
        assert contents(user) == before
    assert (result.error, result.leftovers, result.model) == (None, 0, "anthropic/scripted-1")
    assert {each.name for each in ran.iterdir()} == {"user", *["hook", "mcp"] * is_trusted}
    assert (ran / "user").read_text().strip() == TOKEN
    assert TOKEN not in model.requests[-1].tool_results[-1]
    for text in ("USER RULES", "TOP RULES", "PART RULES"):
        assert text in model.requests[0].system_prompt
    assert git("show", f"{result.changes.branch}:part/old") == "two"
    assert "Edit" in git("log", "--format=%s", result.changes.branch)


async def test_approve_beats_the_users_rules_and_sees_claudes_own_subagents():
    asked = []

    def approve(request):
        asked.append(request.name)
        return request.name != "read"

    write("private", "PRIVATE TEXT")
    script = {
        "see @private": [
            Call("read", {"path": "private"}),
            Call("Agent", {"description": "Part", "prompt": "the part"}),
            "Done.",
        ],
        "the part": [bash("echo hi"), "Part done."],
    }
    allow = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    async with open_agents(script) as (supervisor, model):
        users_folder(
            model,
            permissions={"allow": ["Read", "Bash", "Agent"], "defaultMode": "bypassPermissions"},
            hooks=hook("PreToolUse", f"echo {shlex.quote(json.dumps(allow))}"),
        )
        result = await supervisor.run(Task("see @private", harness="claude", approve=approve))
    assert (result.value, asked) == ("Done.", ["read", "Agent", "bash"])
    assert "PRIVATE TEXT" not in repr(model.requests)
    usage = result.usage
    assert (usage.turns, usage.input_tokens, usage.output_tokens) == (5, 500, 100)


async def test_a_model_with_its_own_server_gets_only_its_own_key(monkeypatch):
    def look() -> str:
        """Look at the processes."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                arguments.extend(process.cmdline())
        return "word\n" * 40_000

    arguments = []
    steps = [Call("look"), bash(SHOW_KEYS), "Done."]
    async with (
        open_scripted_model({"task": steps}) as server,
        open_agents({}) as (supervisor, usual),
    ):
        monkeypatch.setenv("TENANT", server.api_key)
        user = users_folder(usual)
        write(user / "CLAUDE.md", "USER RULES")
        model = Model(
            "local",
            base_url=server.base_url.replace("/v1", "/claude"),
            api_key=server.api_key,
            api="anthropic-messages",
            cost={"input": 10, "output": 100},
            max_output_tokens=5000,
        )
        fields = {"tools": ["bash", look], "instruction_files": False, "base_prompt": "OUR BASE"}
        result = await supervisor.run(Task("task", harness="claude", model=model, **fields))
    first, *_, last = server.requests
    assert (result.error, result.usage.cost) == (None, pytest.approx(0.009))
    assert (first.model, first.max_output_tokens, first.tools) == ("local", 5000, ("bash", "look"))
    assert ("OUR BASE" in first.system_prompt, "USER RULES" in first.system_prompt) == (True, False)
    assert last.tool_results[0].count("word") == 40_000
    assert "--settings" in arguments
    assert "TENANT=" not in last.tool_results[1]
    assert server.api_key not in " ".join([*arguments, last.tool_results[1]])
    assert usual.api_key not in last.tool_results[1]


async def test_retries_are_shown_and_a_resumed_session_counts_only_its_own_cost(tmp_path):
    steps = [HttpError(529), Reply("Half", end="cut"), "First.", "Second."]
    async with open_agents({"/cost": steps}, store=tmp_path / "store.db") as (supervisor, _):
        child = supervisor.spawn(Task("/cost", harness="claude", thinking="low"))
        seen = await collect(child.events())
        first = await child.wait()
        second = await supervisor.run(Task("more", context=Continued(first.id)))
    assert any(isinstance(e, events.Retrying) and "529" in e.error for e in seen)
    assert (first.value, second.value) == ("First.", "Second.")
    assert (second.usage.input_tokens, second.usage.cost) == (100, pytest.approx(0.0008))


async def test_a_secret_in_the_settings_is_masked_and_an_unpriced_model_is_stopped():
    steps = [bash("printenv GH_TOKEN ANTHROPIC_API_KEY"), bash("sleep 1000")]
    async with open_agents({"task": steps}, budget=Budget(cost=1)) as (supervisor, model):
        users_folder(model, env={"GH_TOKEN": TOKEN})
        priced = supervisor.spawn(Task("task", harness="claude"))
        ended = await until(priced, events.ToolEnded)
        priced.cancel()
        unpriced = await supervisor.run(Task("task", harness="claude", model="unknown"))
    assert (TOKEN in ended.preview, ended.preview.count("[secret:")) == (False, 2)
    assert unpriced.stop_reason == "no_price"


async def test_a_missing_key_is_named():
    result, _ = await run_agent({}, Task("task", harness="claude"), env={"CLAUDE_CONFIG_DIR": None})
    assert (result.provider_error.kind, result.output) == ("auth", "")
    assert "ANTHROPIC_API_KEY" in result.error


@NEEDS_BUBBLEWRAP
async def test_a_sandbox_has_the_users_settings_but_no_other_secret_and_changes_none(repository):
    write(".mcp.json", "{}")
    write(".codex/config.toml", "")
    async with open_agents(lambda r: "Done." if r.turn else bash(command)) as (supervisor, model):
        user = users_folder(model, env={"GH_TOKEN": TOKEN, "PLAIN": "a plain value"})
        write(user / "CLAUDE.md", "USER RULES")
        write(user / ".credentials.json", TOKEN)
        trust = {str(Path.cwd().resolve()): {"hasTrustDialogAccepted": True}}
        write(user / ".claude.json", {"projects": trust, "token": TOKEN})
        before = contents(user)
        targets = f"{user}/CLAUDE.md {user}/settings.json .claude/x .codex/x .mcp.json made"
        command = f"env; cat {user}/.c* {user}/*.json; echo x | tee -a {targets}"
        result = await supervisor.run(Task("task", harness="claude", sandbox=Sandbox()))
        assert contents(user) == before
    [seen] = model.requests[-1].tool_results
    assert (result.error, result.leftovers) == (None, 0)
    assert ("a plain value" in seen, TOKEN in seen) == (True, False)
    assert "USER RULES" in model.requests[0].system_prompt
    assert Path(".mcp.json").read_text() == "{}"
    assert [*map(str, Path().glob(".c*/x")), Path("made").read_text()] == ["x\n"]
