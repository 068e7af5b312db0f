import os
import signal
import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

import attrs
import psutil
import pytest
import trio

from nursery_agents import Budget, Task, Timeouts, events, open_supervisor
from nursery_agents._persistence.fingerprints import fingerprint
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import Call, HttpError, ScriptedRunner
from tests.support import (
    ANSWER,
    HANG,
    PIXEL,
    Review,
    fake,
    obey,
    relay,
    submit,
    until,
    until_stored,
)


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
    assert asked == ["a", "c, reworded", "d"]
    assert [result.resumed for result in second] == [True, True, True, False, False, False]
    assert [result.id for result in second[:3]] == [first[number].id for number in (1, 0, 2)]
    assert second[0].task.metadata == {"row": 1}
    assert (await run(form(again), resume=True))[0] == []
    assert (await run(["a"], resume=True, batch="another"))[0] == ["a"]


@pytest.mark.parametrize("form", [list, iter])
async def test_results_that_are_read_ahead_reach_only_their_own_tasks(form):
    prompts = list("abcdefghij")
    _, first, _ = await run(prompts)
    with closing(sqlite3.connect("s.db")) as connection, connection:
        connection.execute("UPDATE results SET result = '{}' WHERE child = ?", [first[4].id])
    wanted = list("abcdfjihg")
    asked, second, _ = await run(form(wanted), resume=True)
    assert (asked, [result.output for result in second]) == ([], wanted)
    with pytest.raises(StoreError, match="cannot read"):
        await run(form(prompts), resume=True)


async def test_tasks_that_share_a_key_keep_their_own_results():
    await run([Task("old", key="k")])
    asked, results, _ = await run([Task("new", key="k"), Task("old", key="k")], resume=True)
    assert (asked, [result.value for result in results]) == (["new"], ["new", "old"])


async def test_which_endings_a_resume_runs_again():
    script = {"ok": "ok", "bad": HttpError(400), "key": HttpError(401), "dear": Call("bash")}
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
    _, [result], _ = await run([changed], lambda _: submit(value=7), resume=True, changed="keep")
    assert result.value == 7


async def test_a_batch_that_is_running_is_not_resumed():
    async with open_supervisor(runner=ScriptedRunner({"a": HANG}), store="s.db") as supervisor:
        async with supervisor.map(["a"]), supervisor.events() as stream:
            await until_stored(Store("s.db"), (await anext(stream)).child_id, "running")
            with pytest.raises(StoreError, match="still running"):
                await run(["b", "a"], resume=True)
    async with open_supervisor(runner=ScriptedRunner()) as supervisor:
        with pytest.raises(ValueError, match="needs a store"):
            supervisor.map([], resume=True)


async def resume(supervisor, tasks, **options):
    async with supervisor.map(tasks, **{"resume": True, "ordered": True, **options}) as results:
        return [result async for result in results]


async def look_up(customer: object) -> str:
    return str(getattr(customer, "name", customer))


class Account:
    def __init__(self, name):
        self.name = name


def closed_over(customer):
    async def look_up() -> str:
        return customer

    return look_up


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize(
    "make",
    [
        lambda name: {"tools": [partial(look_up, name)], "metadata": {"customer": name}},
        lambda name: {"tools": [partial(look_up, customer={"name": name})]},
        lambda name: {"tools": [closed_over(name)]},
        lambda name: {"tools": [partial(look_up, Account(name))], "metadata": {"customer": name}},
    ],
    ids=["argument", "dict", "closure", "object"],
)
async def test_tasks_whose_tools_are_bound_to_other_values_keep_their_own_results(make, form):
    script = relay(Call("look_up"))
    await run([Task("a", **make(name)) for name in "xyz"], script)
    for names, runs in (("xyz", 0), ("zwx", 1)):
        tasks = form([Task("a", **make(name)) for name in names])
        _, results, _ = await run(tasks, script, resume=True)
        assert all(name in result.value[-3:] for name, result in zip(names, results, strict=True))
        assert sum(not result.resumed for result in results) == runs


async def test_tasks_that_nothing_tells_apart_keep_their_order():
    tasks = [Task("a", tools=[partial(look_up, Account(name))]) for name in "xyz"]
    replies = iter([HttpError(401)])
    await run(tasks, lambda request: next(replies, None) or relay(Call("look_up"))(request))
    for _ in range(2):
        _, results, _ = await run(tasks, relay(Call("look_up")), resume=True)
        assert [result.value for result in results] == [*"xyz"]


@pytest.mark.parametrize("form", [list, iter])
async def test_what_a_function_collects_or_a_new_secret_is_no_change(form):
    seen, count = [], 0

    async def check(work, *, api_key):
        nonlocal count
        count += 1
        seen.append(count)

    def tasks(key):
        return form([Task(prompt, verify=partial(check, api_key=key)) for prompt in "abc"])

    await run(tasks("old"))
    assert ((await run(tasks("new"), resume=True))[0], seen) == ([], [1, 2, 3])


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "b"},
        {"verify": "true"},
        {"cwd": "/"},
        {"env": {"TARGET": "prod"}},
        {"env": {"TARGET": "test", "TICKET_KEY": "T-2"}},
        {"model": "other"},
        {"images": [PIXEL]},
    ],
)
async def test_a_key_gets_no_answer_to_another_question(change, caplog):
    task = Task("a", key="k", env={"TARGET": "test"})
    _, [first], _ = await run([task])
    changed = attrs.evolve(task, **change)
    assert (await run([changed], resume=True, changed="keep"))[1][0].id == first.id
    _, [second], _ = await run([changed], resume=True)
    assert (second.resumed, next(iter(change)) in caplog.text) == (False, True)
    # Two programs may share a batch and a key. Neither pays again because of the other.
    for each, result in ((task, first), (changed, second)):
        assert (await run([each], resume=True))[1][0].id == result.id


async def test_an_image_counts_by_what_is_in_it():
    for ending, runs in ((b"", ["a"]), (b"", []), (b"more", ["a"])):
        Path("shot.png").write_bytes(PIXEL + ending)
        assert (await run([Task("a", images=["shot.png"])], resume=True))[0] == runs


async def test_a_change_of_the_runner_or_of_pis_set_up_runs_again_and_a_new_secret_does_not():
    folder = Path(os.environ["PI_CODING_AGENT_DIR"], "agents")
    folder.mkdir(parents=True)
    (folder / "scout.md").write_text("---\ndescription: One\n---\nYou scout.")

    async def runs(**env):
        async with open_supervisor(runner=fake(ANSWER, env=env), store="s.db") as supervisor:
            return not (await resume(supervisor, [Task("a", key="k", agent="scout")]))[0].resumed

    await run([Task("a", key="k", agent="scout")])
    assert await runs(MY_API_KEY="1", DB="pg://me:one@db/test")
    assert not await runs(MY_API_KEY="2", DB="pg://me:two@db/test", DB_PASSWORD="3")
    assert await runs(DB="pg://me:two@db/prod")
    assert await runs()
    (folder / "scout.md").write_text("---\ndescription: Two\n---\nYou scout.")
    assert not await runs()
    (folder / "scout.md").write_text("---\n---\nYou fix.")
    assert await runs()
    (folder.parent / "settings.json").write_text('{"defaultProvider": "p", "defaultModel": "m"}')
    assert (await runs(), await runs()) == (True, False)


@pytest.mark.parametrize("form", [list, iter])
async def test_of_two_programs_that_resume_at_once_the_second_is_refused(form):
    asked, outcomes, both_open = [], [], trio.Event()
    supervisors, one_is_refused = [], trio.Event()

    class Slow(ScriptedRunner):
        """Its children are still unfinished when the second program asks for them."""

        @asynccontextmanager
        async def open(self, launch):
            await one_is_refused.wait()
            async with super().open(launch) as agent:
                yield agent

    runner = Slow(lambda request: asked.append(request.prompt) or "ok")

    async def program():
        async with open_supervisor(runner=runner, store="s.db") as supervisor:
            supervisors.append(supervisor)
            if len(supervisors) == 2:
                both_open.set()
            await both_open.wait()
            try:
                outcomes.append(len(await resume(supervisor, form("abcdef"))))
            except StoreError as error:
                outcomes.append("still running" in str(error))
                one_is_refused.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(program)
        nursery.start_soon(program)
    assert (sorted(asked), sorted(outcomes)) == ([*"abcdef"], [True, 6])


async def test_programs_with_tasks_of_their_own_may_share_a_batch():
    async with open_supervisor(runner=ScriptedRunner({"a": HANG}), store="s.db") as supervisor:
        async with supervisor.map(["a"], resume=True):
            assert (await run(["b"], resume=True))[0] == ["b"]


@pytest.mark.parametrize(
    "kind", [SubprocessRunner, pytest.param(SdkRunner, marks=pytest.mark.extended)]
)
async def test_a_child_that_was_killed_from_outside_runs_again(pi, kind):
    replies = iter([HANG, "done"])
    async with pi.open(lambda _: next(replies), kind=kind, store="s.db") as (supervisor, _):
        async with supervisor.map(["a"]) as results:
            await until(supervisor, events.TextDelta)
            psutil.Process(supervisor.children[0].pid).send_signal(signal.SIGTERM)
            assert (await anext(results)).stop_reason in ("nonzero_exit", "host_lost")
        assert (await resume(supervisor, ["a"]))[0].value == "done"


async def test_a_resume_runs_a_killed_check_again_and_keeps_a_crash():
    crash = fake("accept(); os._exit(1)")
    for runner, check, is_final in ((fake(ANSWER), "kill $$", False), (crash, None, True)):
        async with open_supervisor(runner=runner, store="s.db") as supervisor:
            task = Task("a", verify=check, verify_tries=1)
            results = [(await resume(supervisor, [task]))[0] for _ in range(2)]
        assert (results[0].state, results[1].resumed) == ("failed", is_final)


@pytest.mark.parametrize("judge", ["map", "run"])
async def test_a_budget_counts_all_that_the_program_spent_before(judge):
    asked = []
    runner = ScriptedRunner(lambda request: asked.append(request.prompt) or "ok")
    for count in (3, 3, 8, 12):
        options = {"runner": runner, "store": "s.db", "budget": Budget(turns=10)}
        async with open_supervisor(max_concurrency=1, **options) as supervisor:
            tasks = [f"answer {number}" for number in range(count)]
            answers = await resume(supervisor, tasks, batch="answers")
            if judge == "map":
                await resume(supervisor, [f"judge {each.id}" for each in answers], batch="judge")
            for each in answers if judge == "run" else ():
                if not each.resumed:
                    await supervisor.run(f"judge {each.id}")
    assert len(asked) == 10


async def test_a_budget_does_not_count_another_programs_spend():
    for night in "12":
        async with open_supervisor(
            runner=ScriptedRunner(obey), store="s.db", budget=Budget(turns=3)
        ) as supervisor:
            results = await resume(supervisor, [*"ab"], batch=night)
            results += await resume(supervisor, ["c"], resume=False)
        assert [result.value for result in results] == [*"abc"]


def test_fingerprints_in_released_stores_go_on_matching():
    task = Task("a", cwd="/w", tools=["read"], verify="make", output_type=Review, env={"A": "b"})
    assert fingerprint(task) == "23c79139f28cb36b6f2f7a35672f112c"


@pytest.mark.parametrize("schema", [1, 2])
@pytest.mark.parametrize("changed", ["rerun", "keep"])
@pytest.mark.parametrize("key", [None, "k"])
async def test_a_scripted_result_never_answers_a_real_task(schema, changed, key):
    tasks = [Task("task", key=key)]
    await run(tasks)
    if schema == 1:
        with closing(sqlite3.connect("s.db")) as connection, connection:
            connection.execute("DELETE FROM identities")
    assert (await run(tasks, resume=True, changed=changed))[0] == []
    for is_resumed in [False, True]:
        async with open_supervisor(runner=fake(ANSWER), store="s.db") as supervisor:
            async with supervisor.map(tasks, resume=True, changed=changed) as results:
                [result] = [each async for each in results]
        assert (result.value, result.resumed) == ("done", is_resumed)
    assert [each.value for each in await Store("s.db").results(batch="default")] == ["done"]
