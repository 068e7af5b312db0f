import math

import pytest
import trio

from nursery_agents import Budget, Retries, Stop, Task, open_supervisor
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.support import HANG, Review, run_one, states, submit

SCRIPT = {
    "loop": [Call("bash", seconds=1)] * 100,
    "hang": HANG,
    "answer": Reply("done", delay=1),
    "typed": submit(score=1),
    "fail": "",
}
RUNNER = ScriptedRunner(SCRIPT)


@pytest.mark.parametrize("budget", [Budget(turns=3), Budget(tokens=241), Budget(cost=0.0006)])
async def test_a_task_stops_with_the_reply_that_uses_its_budget_up(budget, autojump_clock):
    result = await run_one(RUNNER, Task("loop", budget=budget))
    assert (result.state, result.stop_reason, result.usage.turns) == (
        "failed",
        "budget_exceeded",
        3,
    )
    assert "the task's budget" in result.error


@pytest.mark.parametrize("task", [Task("answer"), Task("typed", output_type=Review)])
async def test_an_answer_that_is_paid_for_is_kept(task, autojump_clock):
    async with open_supervisor(runner=RUNNER, budget=Budget(tokens=1)) as supervisor:
        async with supervisor.map([task]) as results:
            assert [result.state async for result in results] == ["completed"]
    assert results.stopped is None


async def test_neither_a_check_nor_a_retry_spends_past_the_budget(autojump_clock):
    async def never(work):
        return "no"

    for task in (
        Task("answer", verify=never, budget=Budget(turns=1)),
        Task("fail", retries=Retries(5), budget=Budget(turns=1)),
    ):
        result = await run_one(RUNNER, task)
        assert (result.stop_reason, result.usage.turns) == ("budget_exceeded", 1)


async def test_a_supervisors_budget_stops_all_and_admits_no_more(autojump_clock):
    async with open_supervisor(runner=RUNNER, max_concurrency=2, budget=Budget(turns=4)) as sup:
        children = [sup.spawn(prompt) for prompt in ("loop", "hang", "answer")]
        await children[0].wait()
        children.append(sup.spawn("answer"))
        async with sup.map(["answer"]) as results:
            assert [result async for result in results] == []
    assert {child.result.stop_reason for child in children} == {"budget_exceeded"}
    assert [states(child.result) for child in children[2:]] == [["queued", "failed"]] * 2
    assert (sup.usage.turns, trio.current_time()) == (4, 3)
    assert results.stopped.reason == "budget_exceeded"


async def test_map_says_why_it_stopped(autojump_clock):
    async with open_supervisor(runner=RUNNER, budget=Budget(cost=0.0005)) as supervisor:
        async with supervisor.map(iter(lambda: "answer", None), limit=1) as results:
            assert [result.state async for result in results] == ["completed"] * 3
    message = "the budget of $0.0005 is used up ($0.0006 spent)"
    assert results.stopped == Stop("budget_exceeded", message)


async def test_a_reply_that_costs_nothing_is_an_error_under_a_budget_of_cost():
    runner = ScriptedRunner({"a": Reply("free", input_tokens=0, output_tokens=0)})
    assert (await run_one(runner, Task("a", budget=Budget(cost=1)))).stop_reason == "no_price"
    assert (await run_one(runner, Task("a", budget=Budget(turns=5)))).stop_reason == "finished"


@pytest.mark.parametrize(
    "fields", [{"cost": 0}, {"cost": math.nan}, {"cost": "1"}, {"tokens": 1.5}, {"turns": -1}]
)
def test_a_bad_budget_raises(fields):
    with pytest.raises((TypeError, ValueError), match="a budget's"):
        Budget(**fields)


async def test_a_budget_of_tokens_stops_an_agent_that_reports_none(autojump_clock):
    silent = Reply(calls=[Call("bash")], input_tokens=0, output_tokens=0)
    runner = ScriptedRunner({"task": [silent, "done"]})
    result = await run_one(runner, Task("task", budget=Budget(tokens=1000)))
    assert (result.stop_reason, result.usage.turns) == ("no_price", 1)
    assert "reports no tokens" in result.error
    assert (await run_one(runner, Task("task", budget=Budget(turns=5)))).output == "done"
