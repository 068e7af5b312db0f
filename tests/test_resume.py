import attrs
import pytest

from nursery_agents import Budget, Task, Timeouts, open_supervisor
from nursery_agents._resume import fingerprint
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import HttpError, ScriptedRunner
from tests.support import HANG, Review, submit, until_stored


async def run(tasks, script=lambda request: request.prompt, *, budget=None, **options):
    """Return the prompts that reached the model, the results in order, and why it stopped."""
    asked = []
    runner = ScriptedRunner(lambda request: asked.append(request.prompt) or script(request))
    async with open_supervisor(runner=runner, store="s.db", budget=budget) as supervisor:
        async with supervisor.map(tasks, **{"ordered": True, "limit": 1, **options}) as results:
            return asked, [result async for result in results], results.stopped


@pytest.mark.parametrize("form", [list, iter])
async def test_editing_and_reordering_are_safe_and_duplicates_stay_distinct(form):
    _, first, _ = await run(["a", "b", "a", Task("c", key="k"), "d"])
    again = [
        Task("b", timeouts=Timeouts(run=5), budget=Budget(turns=9), metadata={"row": 1}),
        *("a", "a", "a"),
        Task("c, reworded", key="k"),
        Task("d", tools=[]),
    ]
    asked, second, _ = await run(form(again), resume=True)
    assert asked == ["a", "d"]
    assert [result.resumed for result in second] == [True, True, True, False, True, False]
    assert {result.id for result in second if result.resumed} == {r.id for r in first[:4]}
    assert second[0].task.metadata == {"row": 1}
    assert (await run(form(again), resume=True))[0] == []
    assert (await run(["a"], resume=True, batch="another"))[0] == ["a"]


async def test_tasks_that_share_a_key_keep_their_own_results():
    await run([Task("old", key="k")])
    asked, results, _ = await run([Task("new", key="k"), Task("old", key="k")], resume=True)
    assert (asked, [result.value for result in results]) == (["new"], ["new", "old"])


async def test_what_runs_again():
    script = {"ok": "ok", "bad": HttpError(400), "key": HttpError(401), "dear": HttpError(429)}
    tasks = ["ok", "bad", "bad", "key", Task("dear", budget=Budget(turns=1))]
    await run(tasks, lambda request: script[request.prompt])
    async with open_supervisor(runner=ScriptedRunner({"cut": HANG}), store="s.db") as supervisor:
        async with supervisor.map(["cut"]) as results:
            async with supervisor.events() as stream:
                await anext(stream)
            supervisor.shutdown()
            assert [result.state async for result in results] == ["cancelled"]
    assert results.stopped.reason == "shutdown"
    tasks = [*tasks, "cut"]
    assert (await run(tasks, resume=True))[0] == ["key", "dear", "cut"]
    assert (await run(["bad"], retry_failed=True))[0] == ["bad"]
    assert (await run(tasks, retry_failed=True))[0] == ["bad"]
    assert (await run(tasks, retry_failed=True))[0] == []


async def test_earlier_spend_counts_and_a_list_still_gets_its_stored_results():
    await run(["c", "d"])
    asked, results, stopped = await run([*"abcd"], budget=Budget(turns=3), resume=True)
    assert (asked, [result.value for result in results]) == (["a"], [*"acd"])
    assert stopped.reason == "budget_exceeded"
    asked, results, stopped = await run([*"acd"], budget=Budget(turns=3), resume=True)
    assert (asked, len(results), stopped) == ([], 3, None)


async def test_a_stored_answer_gets_its_type_back_or_is_asked_for_again():
    task, script = Task("a", key="k", output_type=Review), lambda request: submit(score=1)
    await run([task], script)
    asked, [result], _ = await run([task], script, resume=True)
    assert (asked, result.value) == ([], Review(1))
    changed = attrs.evolve(task, output_type=int)
    assert (await run([changed], lambda _: submit(value=7), resume=True))[1][0].value == 7


async def test_a_batch_that_is_running_is_not_resumed():
    async with open_supervisor(runner=ScriptedRunner({"a": HANG}), store="s.db") as supervisor:
        async with supervisor.map(["a"]), supervisor.events() as stream:
            await until_stored(Store("s.db"), (await anext(stream)).child_id, "running")
            with pytest.raises(StoreError, match="still running"):
                await run(["b", "a"], resume=True)
    async with open_supervisor(runner=ScriptedRunner()) as supervisor:
        with pytest.raises(ValueError, match="needs a store"):
            supervisor.map([], resume=True)


def test_fingerprints_in_released_stores_go_on_matching():
    task = Task("a", cwd="/w", tools=["read"], verify="make", output_type=Review, env={"A": "b"})
    assert fingerprint(task) == "23c79139f28cb36b6f2f7a35672f112c"
