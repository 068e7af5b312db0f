"""Choosing a harness, and what an agent of which nothing is known is refused."""

import pytest

from nursery_agents import Budget, Model, Task
from nursery_agents.runners import AutoRunner, SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, Reply, open_scripted_model
from tests.harnesses.support import (
    STAND_IN,
    STAND_IN_COMMAND,
    open_agents,
    run_agent,
    variables_for,
)
from tests.support import by_prompt, relay, run_one, subagent


def answering(result):
    """Return the command of an agent that gives this result to `initialize`."""
    return ["sh", "-c", f"""read l; echo '{{"jsonrpc":"2.0","id":1,"result":{result}}}'; read l"""]


def test_a_name_is_taken_as_people_type_it():
    assert Task("task", harness=" Claude ").harness == "claude"
    with pytest.raises(ValueError, match="a name such as"):
        Task("task", harness="gemini --acp")


@pytest.mark.parametrize(
    ("harnesses", "error"),
    [
        ({"x": "gemini --acp"}, "must be a list"),
        ({"x": []}, "is empty"),
        ({"pi": ["pi"]}, "goes in `command`"),
        (["gemini"], "must be a mapping"),
    ],
)
def test_bad_harnesses_are_refused(harnesses, error):
    with pytest.raises((TypeError, ValueError), match=error):
        SubprocessRunner(harnesses=harnesses)


async def test_the_auto_runner_gives_another_agent_a_process():
    async with open_scripted_model(lambda request: request.model) as model:
        runner = AutoRunner(harnesses={"Mine": STAND_IN_COMMAND}, env=variables_for(model))
        result = await run_one(runner, Task("task", harness="mine", model="scripted-2"))
    assert (result.value, result.model) == ("scripted-2", "mine/scripted-2")
    assert (result.runtime, result.task.harness) == ("subprocess-rpc", "mine")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"harness": "claud"}, "no harness 'claud', only pi, claude, codex"),
        ({"model": "gpt"}, "no model 'gpt', only scripted-1, scripted-2"),
        ({"thinking": "high"}, "no choice of thinking level"),
        ({"base_prompt": "Be brief."}, "cannot take `base_prompt`"),
        ({"model": Model("m", temperature=0)}, "cannot take a Model"),
        ({"instruction_files": False}, "cannot take instruction_files=False"),
    ],
)
async def test_what_cannot_be_kept_is_refused_before_a_model_call(fields, words):
    result, requests = await run_agent({}, Task("task", **{"harness": STAND_IN, **fields}))
    assert (result.stop_reason, requests) == ("spawn_error", [])
    assert words in result.error


@pytest.mark.parametrize(
    ("command", "reason", "words"),
    [
        (answering('{"protocolVersion":2}'), "spawn_error", "version 2 of ACP"),
        (
            answering(
                '{"protocolVersion":1,"agentInfo":{"name":"@agentclientprotocol/codex-acp"}}'
            ),
            "spawn_error",
            "name the harness 'codex'",
        ),
        (["sh", "-c", "echo no such flag >&2; exit 2"], "nonzero_exit", "no such flag"),
        (["no-such-agent"], "spawn_error", "no such command"),
    ],
)
async def test_a_wrong_command_says_what_is_wrong(command, reason, words):
    result = await run_one(SubprocessRunner(harnesses={"x": command}), Task("task", harness="x"))
    assert (result.stop_reason, words in result.error) == (reason, True)


@pytest.mark.parametrize(
    "about", ["{}", '{"name":"@agentclientprotocol/claude-agent-acp","version":"0.99.9"}']
)
async def test_another_program_or_an_older_adapter_is_refused(about, tmp_path):
    command = answering(f'{{"protocolVersion":1,"agentInfo":{about}}}')
    runner = SubprocessRunner(harnesses={"claude": command}, env={"HOME": str(tmp_path)})
    result = await run_one(runner, Task("task", harness="claude"))
    assert (result.stop_reason, "install-harness claude" in result.error) == ("spawn_error", True)


async def test_a_shared_host_is_for_pi_alone():
    result = await run_one(SdkRunner(), Task("task", harness=STAND_IN))
    assert "takes no harness other than Pi" in result.error


async def test_a_subagent_on_another_harness_keeps_the_restrictions_and_not_the_model():
    async def hand_over(tools: list[str] | None) -> str:
        """Ask another agent."""
        result = await supervisor.run(Task("below", harness="pi", tools=tools))
        return result.value

    script = by_prompt(
        {
            "above": relay(Call("hand_over", {"tools": None})),
            "below": lambda request: f"{request.model} {request.tools}",
        }
    )
    above = Task("above", harness=STAND_IN, model="scripted-2", tools=["*", hand_over])
    async with open_agents(script) as (supervisor, _):
        free = await supervisor.run(above)
    assert free.value == "scripted-1 ('read', 'bash', 'edit', 'write')"

    async def hand_back() -> str:
        """Ask another agent."""
        return (await supervisor.run(Task("below", harness=STAND_IN))).error

    async with open_agents(relay(Call("hand_back"))) as (supervisor, _):
        held = await supervisor.run(Task("above", tools=["read", hand_back]))
    assert "cannot be held to a list" in held.value


async def test_a_subagent_of_an_unknown_agent_cannot_be_given_fewer_tools():
    task = Task("above", harness=STAND_IN, delegate=True)
    result, requests = await run_agent(relay(subagent("below", tools=["read"])), task)
    assert "cannot be held to a list" in result.value
    assert {request.prompt for request in requests} == {"above"}


def test_the_star_goes_only_with_functions():
    with pytest.raises(ValueError, match="goes only with functions"):
        Task("task", tools=["*", "grep"])


async def test_a_budget_of_tokens_is_not_passed_unseen():
    script = {"task": Reply("Done.", input_tokens=0, output_tokens=0)}
    result, _ = await run_agent(script, Task("task", harness=STAND_IN), budget=Budget(tokens=1000))
    assert (result.stop_reason, "reports no tokens" in result.error) == ("no_price", True)
