"""An exit in any of the user's functions counts as that function's error, and spares siblings."""

import sys

import attrs
import pytest
import trio

from nursery_agents import Task, open_supervisor
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.support import by_prompt, relay, submit


async def exits():
    sys.exit("bad arguments")


async def exits_in_a_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(exits)


async def run_beside_a_sibling(task, script):
    runner = ScriptedRunner(by_prompt({"task": script, "sibling": Reply("fine", delay=60)}))
    async with open_supervisor(runner=runner) as supervisor:
        sibling = supervisor.spawn("sibling")
        result = await supervisor.run(task)
    assert sibling.result.value == "fine"
    return result


@pytest.mark.parametrize("leave", [exits, exits_in_a_nursery])
async def test_an_exit_in_a_function(autojump_clock, leave):
    async def tool() -> str:
        await leave()

    async def callback(question):
        await leave()

    called = await run_beside_a_sibling(Task("task", tools=[tool]), relay(Call("tool", {})))
    assert called.value == "SystemExit: bad arguments"
    denied = await run_beside_a_sibling(Task("task", approve=callback), relay(Call("read", {})))
    assert denied.value == "Denied: the approval could not be obtained."
    checked = await run_beside_a_sibling(Task("task", verify=callback, verify_tries=1), "done")
    assert checked.stop_reason == "verify_failed"
    assert checked.error.endswith("SystemExit: bad arguments")


@attrs.frozen
class Picky:
    score: int = attrs.field(validator=lambda *_: sys.exit("bad score"))


async def test_an_exit_in_the_validator_of_a_typed_answer(autojump_clock):
    result = await run_beside_a_sibling(
        Task("task", output_type=Picky, answer_tries=1), submit(score=1)
    )
    assert (result.stop_reason, "bad score" in result.error) == ("invalid_answer", True)


async def test_an_async_function_behind_a_lambda_is_awaited():
    async def check(work):
        await trio.lowlevel.checkpoint()
        return "not good"

    async with open_supervisor(runner=ScriptedRunner({"task": "done"})) as supervisor:
        result = await supervisor.run(Task("task", verify=lambda work: check(work), verify_tries=1))
    assert result.error.endswith("not good")
