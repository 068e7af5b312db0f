"""The flags that several commands share, and the ages that `prune` takes."""

import json
from pathlib import Path

import attrs
import pytest

from nursery_agents import Budget, Model, Retries, Task, Timeouts, Worktree
from nursery_agents._values.policies import argv_of
from nursery_agents.cli.flag_values import flag_for
from nursery_agents.cli.flags import TaskFlags
from nursery_agents.cli.prune import _parse_age
from nursery_agents.cli.work_flags import WorkFlags
from nursery_agents.testing import ScriptedRunner
from tests.command_line import cli
from tests.support import PIXEL

EVERY_FLAG = """
--key k --cwd work --agent scout --model a/b --thinking low --tools read,bash --system-prompt Brief
--image a.png --delegate --isolated --allow-commands --env A=1 --unset-env B
--start-timeout 10 --idle-timeout 20 --run-timeout 30 --tool-timeout 40
--base-url http://localhost:1/v1 --api-key-env KEY --api openai-responses --context-window 9000
--temperature 0.5 --max-output-tokens 50
--mcp mcp.json --skill pdf --base-prompt Judge --no-instruction-files --no-sandbox --harness pi
"""


@pytest.fixture
def tasks(monkeypatch):
    """The tasks that reach a scripted runner."""
    tasks = []
    open_agent = ScriptedRunner.open

    def record(runner, launch):
        tasks.append(launch.task)
        return open_agent(runner, launch)

    monkeypatch.setattr(ScriptedRunner, "open", record)
    return tasks


async def test_run_and_batch_make_the_same_task_of_the_same_flags(scripted, tasks):
    flags = EVERY_FLAG.split()
    assert set(map(flag_for, attrs.fields_dict(TaskFlags))) - set(flags) == {
        "--no-tools",
        "--sandbox",
    }
    Path("work").mkdir()
    Path("work/a.png").write_bytes(PIXEL)
    Path("mcp.json").write_text('{"mcpServers": {"db": {"command": "db-mcp"}}}')
    Path("no-agent-dir/agents").mkdir(parents=True)
    Path("no-agent-dir/agents/scout.md").write_text("---\nname: scout\ndescription: d\n---\nLook.")
    async with scripted({"task": "ok"}):
        for command in ("run", "batch"):
            code, _, err = await cli(command, *flags, stdin=b"task", env={"KEY": "a-key"})
            assert code == 0, err
            assert (await cli(command, "--no-tools", stdin=b"task"))[0] == 0
    expected = Task(
        "task",
        key="k",
        cwd=Path("work").absolute(),
        harness="pi",
        agent="scout",
        model=Model(
            "a/b",
            base_url="http://localhost:1/v1",
            api_key="a-key",
            api="openai-responses",
            context_window=9000,
            temperature=0.5,
            max_output_tokens=50,
        ),
        thinking="low",
        tools=["read", "bash"],
        mcp={"db": {"command": "db-mcp"}},
        skills=["pdf"],
        system_prompt="Brief",
        base_prompt="Judge",
        instruction_files=False,
        delegate=True,
        isolated=True,
        allow_commands=True,
        sandbox=False,
        env={"A": "1", "B": None},
        timeouts=Timeouts(start=10, idle=20, run=30, tool=40),
    )
    for task in tasks[::2]:
        assert len(task.images) == 1
        unshared = {"images": (), "metadata": None, "retries": None, "row": None}
        assert attrs.evolve(task, cwd=task.cwd.absolute(), **unshared) == expected
    assert [task.tools for task in tasks[1::2]] == [(), ()]


async def test_a_shared_flag_is_a_template_only_in_a_batch(scripted):
    async with scripted({"task": "ok"}):
        _, out, _ = await cli("run", "task", "--key", "{prompt}", "--json")
        assert json.loads(out)["task"]["key"] == "{prompt}"
        _, out, _ = await cli("batch", "--key", "{prompt}", stdin=b"task")
        assert json.loads(out)["task"]["key"] == "task"


@pytest.mark.parametrize(
    ("command", "budget"), [("run", "--max-turns"), ("batch", "--task-max-turns")]
)
async def test_the_limits_reach_each_task(scripted, tasks, command, budget):
    flags = ["--retries", "2", "--fallback-model", "a/b", budget, "3"]
    async with scripted({"task": "ok"}):
        await cli(command, *flags, "--retry-on", "idle_timeout", stdin=b"task")
    [task] = tasks
    assert task.retries == Retries(2, on=["idle_timeout"], fallback_models=["a/b"])
    assert task.budget == Budget(turns=3)


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize("command", ["run", "batch"])
async def test_the_flags_for_checks_and_worktrees_reach_each_task(scripted, tasks, command):
    flags = """
    --schema {"type":"object"} --answer-tries 1 --verify true --verify-tries 2 --worktree
    --base HEAD~0 --setup pwd --copy ignored --require-changes --allow-path sub
    """.split()  # noqa: SIM905
    assert set(map(flag_for, attrs.fields_dict(WorkFlags))) <= set(flags)
    Path("ignored").touch()
    async with scripted(lambda request: "no answer"):
        await cli(command, *flags, stdin=b"task")
    [task] = tasks
    assert (task.output_type, task.answer_tries) == ({"type": "object"}, 1)
    assert (argv_of(task.verify)[2], task.verify_tries) == ("true", 2)
    assert argv_of(task.worktree.setup)[2] == "pwd"
    assert attrs.evolve(task.worktree, setup=None) == Worktree(
        "HEAD~0", copy=["ignored"], require_changes=True, allow_paths=["sub"]
    )


def test_the_ages_that_prune_takes():
    ages = {"0s": 0, "90s": 90, "30m": 1800, "30M": 1800, "12h": 43_200, "7d": 604_800}
    ages |= {"1.5h": 5400, " 7 D ": 604_800, "1h30m": 5400, "1w": 604_800}
    assert {text: _parse_age(text) for text in ages} == ages


@pytest.mark.parametrize("age", ["", "7", "d", "-1d", "1 2d", "7days", "1mo", "9" * 20 + "d"])
async def test_prune_refuses_any_other_age(age):
    code, out, err = await cli("prune", f"--older-than={age}")
    assert (code, out, "a number and a unit" in err) == (2, "", True)


@pytest.mark.parametrize(
    "command",
    [
        *("run task", "batch", "batches", "status", "logs c", "attach c", "steer c text"),
        *("cancel c", "diff c", "clean --batch b", "report", "revise c text", "prune"),
        *("merge --batch b --into all --verify true", "install-extension"),
    ],
)
async def test_each_command_refuses_a_blank_store(command):
    code, _, err = await cli(*command.split(), "--store", " ", stdin=b"task")
    assert (code, "the store's path" in err) == (2, True)


@pytest.mark.parametrize("flag", ["--env", "--forward-env", "--api-key-env"])
async def test_a_key_in_place_of_a_variables_name_is_not_shown(flag):
    key = "MADEUP7KEY4INCAPITALS"
    code, _, err = await cli("run", "task", "--sandbox", "--model", "a/b", flag, key)
    assert (code, flag in err, key in err) == (2, True, False)
