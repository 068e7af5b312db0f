"""How a script is played, by `ScriptedRunner` and by the model that real Pi talks to."""

import os
from pathlib import Path

import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner, UnscriptedTaskError
from tests.support import run_one


@pytest.mark.parametrize(
    "script", [{}, {"task": Call("bash")}, {"task": [Call("bash")]}, lambda request: None]
)
async def test_an_unscripted_task_fails_the_test(script):
    with pytest.raises(UnscriptedTaskError, match="'task'"):
        await run_one(ScriptedRunner(script))


async def test_an_unscripted_task_fails_the_test_on_real_pi(pi):
    with pytest.raises(UnscriptedTaskError, match="'task'"):
        await pi.run({"another": "ok"})


async def test_failures_are_attempts_at_the_next_reply(autojump_clock):
    steps = [HttpError(429), Call("ls"), HttpError(500), Reply("x", end="cut"), "ok"]
    result = await run_one(ScriptedRunner({"task": steps}))
    stops = [message["stopReason"] for message in result.messages if "stopReason" in message]
    assert (stops, result.output) == (["error", "toolUse", "error", "error", "stop"], "ok")


async def test_replies_follow_the_task_not_the_order(pi):
    script = {prompt: [Call("bash", {"command": ":"}), prompt.upper()] for prompt in "abc"}
    async with pi.open(script, kind=SdkRunner) as (supervisor, _):
        async with supervisor.map(list("abcab")) as results:
            pairs = sorted([(result.task.prompt, result.output) async for result in results])
    assert pairs == [(prompt, prompt.upper()) for prompt in "aabbc"]


async def test_several_unscripted_tasks_all_get_a_result():
    with pytest.raises((UnscriptedTaskError, ExceptionGroup)):
        async with open_supervisor(runner=ScriptedRunner()) as supervisor:
            children = [supervisor.spawn(prompt) for prompt in "abc"]
    assert children[0].result.stop_reason == "runner_error"
    assert all(child.result for child in children)


async def test_a_scripted_subagent_lacks_the_tools_that_its_parents_agent_excludes():
    async def verify(work):
        offered.append((await supervisor.run("review")).output)

    folder = Path(os.environ["PI_CODING_AGENT_DIR"], "agents")
    folder.mkdir(parents=True)
    (folder / "editor.md").write_text("---\ndisallowedTools: bash, write\n---\n")
    offered = []
    runner = ScriptedRunner(lambda request: " ".join(request.tools))
    async with open_supervisor(runner=runner) as supervisor:
        result = await supervisor.run(Task("task", agent="editor", verify=verify))
    assert (result.value, offered) == ("read edit", ["read edit"])
