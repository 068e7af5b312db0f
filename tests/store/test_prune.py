import trio

from nursery_agents import Budget, Persistent, Task, open_supervisor
from nursery_agents.store import Store
from nursery_agents.testing import ScriptedRunner
from tests.command_line import cli
from tests.support import ANSWER, fake, obey, until_stored, wait_for_orphans


async def run_batches(turns, **batches):
    options = {"runner": ScriptedRunner(obey), "store": Store(), "budget": Budget(turns=turns)}
    async with open_supervisor(**options) as supervisor:
        for name, prompts in batches.items():
            async with supervisor.map(list(prompts), batch=name, resume=True, limit=1) as results:
                async for _ in results:
                    pass


async def batches():
    return [child.batch for child in await Store().children()]


async def test_an_unfinished_batch_is_spared_with_all_that_its_budget_counts():
    await run_batches(9, done="a")
    await run_batches(2, answers="a", judge="bc")  # No child says that "c" is left.
    await run_batches(1, other="ab")
    assert await cli("prune", "--dry-run") == (
        0,
        "would remove 1 record(s)\n  1 of the batch done\nspared 1 of the unfinished batch judge\n"
        "spared 1 of the unfinished batch other\n"
        "spared 1 more that count against those batches' budgets\n"
        "To delete those too, give --batch NAME or --all.\n",
        "",
    )
    assert await batches() == ["done", "answers", "judge", "other"]
    assert (await Store().prune(), await Store().prune(batch="other")) == (1, 1)
    assert (await cli("prune", "--batch", "other"))[0] == 1
    await run_batches(9, answers="a", judge="bc")
    await run_batches(1, last="ab")
    assert (await Store().prune(), await batches()) == (3, ["last"])
    assert ((await cli("prune", "--all"))[1], await batches()) == ("removed 1 record(s)\n", [])


async def test_a_detached_childs_result_is_spared_until_it_has_been_read(orphanage):
    store = Store()
    async with open_supervisor(runner=fake(ANSWER), store=store) as supervisor:
        tasks = (Task("a", context=Persistent(name), on_shutdown="detach") for name in "xy")
        first, second = map(supervisor.spawn, tasks)
        async with first.events() as stream:  # The program sees the end, and not the result.
            assert [event async for event in stream][-1].state == "completed"
    await trio.to_thread.run_sync(wait_for_orphans)
    await until_stored(store, second.id, "completed")
    assert f"detached child {first.id}, whose result is unread" in (await cli("prune"))[1]
    await store.result(first.id)
    assert await store.prune() == 1
    await cli("attach", second.id)
    assert await store.prune() == 1
