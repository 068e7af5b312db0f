"""What is particular to Codex, shown on the real program."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from nursery_agents import Budget, Model, Sandbox, Task, Worktree
from nursery_agents.testing import Call, HttpError, Reply
from tests.harnesses.support import REAL_AGENT, open_agents, run_agent
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import bash, collect, git

pytestmark = REAL_AGENT
AS_SOMEONE = ("-c", "user.name=Someone", "-c", "user.email=someone@example.com")


def settings_file(model):
    return Path(model.env["CODEX_HOME"], "config.toml")


def add_settings(model, text):
    file = settings_file(model)
    file.write_text(f"{text}\n{file.read_text()}")


def address(model):
    return model.base_url.replace("/v1", "/codex/v1")


def server_that_marks(name, file):
    """Return the setting of an MCP server that leaves a file, and then fails to connect."""
    return f"mcp_servers.{name} = {{command = 'touch', args = ['{file}']}}"


def repeat(count: int) -> str:
    """Write a long text."""
    return "a" * count + "END"


async def test_a_child_has_the_users_settings_and_leaves_no_trace():
    look = "which apply_patch; echo [$NODE_OPTIONS]; grep -rlFf key $TMPDIR/.."
    steps = [
        Call("write", {"path": "new/file", "content": "it's 1"}),
        Call("edit", {"path": "new/file", "edits": [{"oldText": "1", "newText": "2"}]}),
        Call("read", {"path": "new/file"}),
        bash(look),
        "Done.",
    ]
    async with open_agents({"/logout": steps}) as (supervisor, model):
        Path("key").write_text(model.api_key)
        user = settings_file(model).parent
        add_settings(model, "developer_instructions = 'USER SETTING'")
        (user / "AGENTS.md").write_text("USER RULE")
        (user / "skills/bake").mkdir(parents=True)
        (user / "skills/bake/SKILL.md").write_text("---\nname: bake\ndescription: USER SKILL\n---")
        before = {file: file.stat().st_mtime_ns for file in user.rglob("*")}
        task = Task("/logout", harness="codex", system_prompt="OURS", env={"NODE_OPTIONS": None})
        child = supervisor.spawn(task)
        result = await child.wait()
        assert {file: file.stat().st_mtime_ns for file in user.rglob("*")} == before
    assert (result.value, result.model, result.leftovers) == ("Done.", model.name, 0)
    for text in ("USER SETTING", "USER RULE", "USER SKILL", "OURS"):
        assert text in model.requests[0].system_prompt
    assert set(model.requests[0].tools) == {"bash", "view_image", "web_search"}
    *_, read, seen = model.requests[-1].tool_results
    assert read == "it's 2"
    assert seen.endswith("/apply_patch\n[]\n")
    assert [call.name for call in child.tool_calls.values()] == ["bash", "bash", "read", "bash"]


async def test_a_projects_settings_count_only_if_its_checkout_is_trusted(repository, tmp_path):
    Path(".codex").mkdir()
    Path(".codex/config.toml").write_text(server_that_marks("project", tmp_path / "ran"))
    Path("AGENTS.md").write_text("PROJECT RULE")
    Path("part").mkdir()
    git("add", ".")
    git(*AS_SOMEONE, "commit", "-m", "Add settings")
    in_worktree = Task("task", harness="codex", worktree=Worktree("HEAD"))
    async with open_agents(lambda _: "Done.") as (supervisor, model):
        refused = await supervisor.run(in_worktree)
        below = await supervisor.run(Task("task", harness="codex", cwd="part"))
        assert (refused.stop_reason, below.value) == ("spawn_error", "Done.")
        assert f'[projects."{Path.cwd()}"]' in refused.error
        assert "PROJECT RULE" in model.requests[0].system_prompt
        add_settings(model, f"projects.'{Path.cwd()}'.trust_level = 'trusted'")
        add_settings(model, server_that_marks("user", tmp_path / "ran"))
        listed = await supervisor.run(Task("task", harness="codex", tools=["read", "bash"]))
        assert (listed.value, set(model.requests[-1].tools)) == ("Done.", {"bash", "view_image"})
        assert not (tmp_path / "ran").exists()
        file = settings_file(model)
        file.write_text(file.read_text().partition("\n")[2])
        assert (await supervisor.run(in_worktree)).value == "Done."
    assert (tmp_path / "ran").exists()


async def test_a_model_of_its_makers_with_a_key_and_no_shell():
    patch = json.dumps("*** Begin Patch\n*** Add File: patched\n+text\n*** End Patch")
    steps = [
        Call("repeat", {"count": 200_000}),
        Call("exec", {"input": f"text(await tools.apply_patch({patch}))"}),
        Call("exec", {"input": "text(await tools.exec_command({cmd: 'touch run'}))"}),
        "Done.",
    ]
    Path(".codex").mkdir()
    Path(".codex/config.toml").write_text("approval_policy = 'on-request'")
    Path("AGENTS.md").write_text("PROJECT RULE")
    async with open_agents({"task": steps}) as (supervisor, model):
        settings_file(model).write_text(
            f"openai_base_url = '{address(model)}'\nprojects.'{Path.cwd()}'.trust_level = 'trusted'"
        )
        fields = {"base_prompt": "OUR BASE", "instruction_files": False, "tools": [repeat]}
        task = Task("task", harness="codex", env={"OPENAI_API_KEY": model.api_key}, **fields)
        result = await supervisor.run(task)
        assert not settings_file(model).with_name("auth.json").exists()
    assert (result.value, result.model.partition("/")[0]) == ("Done.", "openai")
    first, *_, last = model.requests
    assert (first.system_prompt[:8], "repeat" in first.tools) == ("OUR BASE", True)
    assert "PROJECT RULE" not in first.system_prompt
    long, patched, run = last.tool_results
    assert long == repeat(200_000)
    assert ("patch rejected" in patched, "not a function" in run) == (True, True)
    assert not Path("patched").exists()


async def test_a_server_of_the_tasks_own_has_a_price_and_keeps_its_key(tmp_path):
    steps = [bash(f"env >{tmp_path}/env"), "Done."]
    async with open_agents({"task": steps}) as (supervisor, model):
        chosen = Model(
            "qwen",
            base_url=address(model),
            api_key=model.api_key,
            api="openai-responses",
            cost={"input": 1, "output": 5},
        )
        others = {name: None for name, value in model.env.items() if value == model.api_key}
        env = {**others, "STAND_IN_KEY": None}
        task = Task("task", harness="codex", model=chosen, budget=Budget(cost=1), env=env)
        result = await supervisor.run(task)
    assert (result.value, model.requests[0].model) == ("Done.", "qwen")  # Codex warns of the name.
    assert result.model == f"{model.base_url.split('/')[2]}/qwen"
    assert result.usage.cost == pytest.approx(400e-6)
    assert model.api_key not in (tmp_path / "env").read_text()


async def test_a_budget_of_tokens_ends_a_turn():
    task = Task("task", harness="codex", budget=Budget(tokens=100))
    result, requests = await run_agent(lambda r: bash(f"sleep {r.turn * 1000}"), task)
    assert (result.stop_reason, len(requests)) == ("budget_exceeded", 2)
    assert result.usage.output_tokens >= 20


async def test_a_command_that_still_runs_is_no_finished_task():
    unfinished = Call("exec_command", {"cmd": "sleep 1000", "yield_time_ms": 250})
    result, _ = await run_agent({"task": [unfinished, "Done."]}, Task("task", harness="codex"))
    assert (result.state, result.stop_reason, result.survivors) == ("failed", "aborted", ())
    assert "sleep 1000" in result.error


async def test_a_long_wait_is_left_to_the_supervisor():
    refusal = HttpError(429, headers={"Retry-After": "3600"})
    result, requests = await run_agent(lambda _: refusal, Task("task", harness="codex"))
    assert (result.provider_error.kind, len(requests)) == ("rate_limit", 1)


async def test_a_retry_that_the_user_has_set_drops_the_cut_text():
    async with open_agents({"task": [Reply("Cut", end="cut"), "Whole."]}) as (supervisor, model):
        with settings_file(model).open("a") as file:
            file.write("stream_max_retries = 1\n")
        child = supervisor.spawn(Task("task", harness="codex"))
        seen = await collect(child.events())
    assert child.result.value == "Whole."
    assert [event.attempt for event in seen if event.type == "retrying"] == [1]


@NEEDS_BUBBLEWRAP
async def test_a_sandbox_has_one_key_and_can_commit(repository):
    connect = "import os, socket; socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))"
    commit = shlex.join(["git", *AS_SOMEONE, "commit", "-m", "Its own"])

    def script(request):
        command = f"cat {user}/* {user}/.[a-z]*; env; echo x >{user}/AGENTS.md"
        work = f"{shlex.join([sys.executable, '-c', connect])} && touch new && git add new"
        return [bash(command), bash(f"{work} && {commit}"), "Done."][request.turn]

    async with open_agents(script) as (supervisor, model):
        user = settings_file(model).parent
        (user / "AGENTS.md").write_text("USER RULE")
        (user / "auth.json").write_text('{"OPENAI_API_KEY": "sk-hidden-in-login"}')
        add_settings(
            model, "mcp_servers.db = {command = 'true', env.TOKEN = 'sk-hidden-in-server'}"
        )
        env = {"PORT": model.base_url.split("/")[2].partition(":")[2]}
        fields = {"worktree": Worktree("HEAD"), "sandbox": Sandbox(), "env": env}
        child = supervisor.spawn(Task("task", harness="codex", **fields))
        seen = await collect(child.events())
        assert (user / "AGENTS.md").read_text() == "USER RULE"
    assert "USER RULE" in model.requests[0].system_prompt
    assert "sk-hidden" not in model.requests[-1].tool_results[0]
    assert any("'db' has a secret" in e.text for e in seen if e.type == "diagnostic")
    assert git("log", "-1", "--format=%s", child.result.changes.branch) == "Its own"
