"""Groups with a store: their spend across restarts, and steps that resume."""

import itertools
import json
from contextlib import asynccontextmanager

import pytest
import trio

from nursery_agents import Budget, ChildFinishedError, Continued, Task, merge, open_supervisor
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import Call, HttpError, ScriptedRunner
from tests.command_line import cli
from tests.merge.support import play, row, text_of
from tests.shell_runner import RunnerWithShell
from tests.support import HANG, Review, collect, git, read_log, recall, subagent, submit, until


class Program:
    """Starts a program again and again on one store. Each call of the model has a new answer."""

    def __init__(self):
        self.asked = []
        self.special = {}
        self._numbers = itertools.count(1)

    def _script(self, request):
        self.asked.append(request.prompt)
        number = next(self._numbers)
        return self.special.get(number) or self.special.get(request.prompt) or f"answer {number}"

    @asynccontextmanager
    async def start(self, name="w", *, total=None, **options):
        self.asked.clear()
        runner = ScriptedRunner(self._script)
        async with open_supervisor(runner=runner, store="s.db", budget=total) as self.supervisor:
            async with self.supervisor.group(name, **{"resume": True, **options}) as group:
                yield group


@pytest.fixture
def program():
    return Program()


async def rounds(group, count):
    results = [await group.run("Improve it") for _ in range(count)]
    return [result.output or result.stop_reason for result in results]


async def test_a_loop_of_equal_prompts_gets_each_rounds_own_answer(program):
    program.special[2] = HttpError(400)
    first = ["answer 1", "model_error", "answer 3"]
    async with program.start() as group:
        assert await rounds(group, 3) == first
    async with program.start() as group:
        assert await rounds(group, 4) == [*first, "answer 4"]
    assert (program.supervisor.usage.turns, group.usage.turns) == (1, 3)
    async with program.start(retry_failed=True) as group:
        assert await rounds(group, 4) == ["answer 1", "answer 5", "answer 3", "answer 4"]
    async with program.start(resume=False) as group:
        assert await rounds(group, 1) == ["answer 6"]
    async with program.start() as group:
        assert await rounds(group, 1) == ["answer 6"]


async def test_a_refused_round_runs_again_unless_the_loop_got_past_it(program):
    program.special = dict.fromkeys([1, 3], HttpError(402, "no credit left"))
    async with program.start() as group:
        assert await rounds(group, 3) == ["model_error", "answer 2", "model_error"]
    async with program.start() as group:
        assert await rounds(group, 3) == ["model_error", "answer 2", "answer 4"]


async def test_equal_steps_that_run_at_once_keep_their_places(program):
    program.special[1] = HANG
    async with program.start(limit=1) as group:
        children = [group.spawn("Try") for _ in range(3)]
        await until(children[0], object, lambda event: event.type == "text_delta")
        children[0].cancel()
    async with program.start() as group:
        children = [group.spawn("Try") for _ in range(3)]
        children[1].cancel()  # A step that has finished before keeps its result.
    assert [child.result.output for child in children] == ["answer 4", "answer 2", "answer 3"]


async def test_a_changed_step_runs_anew_with_all_that_depends_on_it(program):
    async def workflow(goal):
        async with program.start() as group:
            plan = await group.run(Task(goal, key="plan"))
            await group.run("Unrelated")
            async with group.map([f"Do {plan.value}", "Fixed"]) as results:
                return [result.resumed async for result in results].count(True)

    assert (await workflow("Plan A"), await workflow("Plan A"), program.asked) == (0, 2, [])
    assert (await workflow("Plan B"), program.asked) == (1, ["Plan B", "Do answer 5"])


async def test_a_stored_step_has_its_id_and_type_and_no_events(program):
    task = Task("Judge", output_type=Review, key="k")
    program.special["Judge"] = submit(score=3)
    async with program.start() as group:
        first = await group.run(task)
    async with program.start(limit=1) as group:
        streams = [group.events(), program.supervisor.events()]
        program.special["hang"] = HANG
        async with group.spawn("hang") as blocker:
            child = group.spawn(task)
            own = await collect(child.events())  # A stored step waits for no slot.
            with pytest.raises(ChildFinishedError):
                await child.steer("Too late")
    assert (child.id, child.result.value, child.result.resumed) == (first.id, Review(3), True)
    assert (own[-1].state, own[-1].child_id, own[-1].key) == ("completed", first.id, "k")
    for stream in streams:
        assert {event.child_id for event in await collect(stream)} == {blocker.id}


async def test_a_step_goes_on_with_a_conversation_from_before_the_restart(pi):
    async def workflow(steps):
        async with pi.open(recall, store="s.db") as (supervisor, model):
            async with supervisor.group("w", resume=True) as group:
                result = await group.run("one")
                for prompt in steps:
                    result = await group.run(Task(prompt, context=Continued(result.id)))
        return result.value, len(model.requests)

    assert [await workflow([]), await workflow(["two"])] == [("one", 1), ("one|two", 1)]


async def test_the_spend_spans_restarts_and_outlasts_pruning(program):
    program.special = {1: subagent("part")}
    budget = Budget(turns=5)
    async with program.start(budget=budget, resume=False) as group:
        await group.run(Task("whole", delegate=True, metadata={"batch": "other"}))
    spent = group.usage
    assert spent.turns == 3
    async with program.start("other", budget=budget) as other:
        assert other.usage.turns == 0
    assert await Store("s.db").prune(everything=True) == 2
    async with program.start(budget=budget) as group:
        assert group.usage == spent
        assert await rounds(group, 3) == ["answer 4", "answer 5", "budget_exceeded"]
    async with program.start(budget=budget) as group:
        assert await rounds(group, 3) == ["answer 4", "answer 5", "budget_exceeded"]
    async with program.start(budget=Budget(turns=9), total=Budget(turns=3)) as group:
        assert (await rounds(group, 4))[2:] == ["answer 6", "budget_exceeded"]


@pytest.mark.parametrize("options", [{"resume": True}, {"budget": Budget(turns=5)}])
async def test_only_one_supervisor_has_a_group_that_resumes_or_has_a_budget(program, options):
    options = {"resume": False, **options}
    async with program.start(**options):
        with pytest.raises(StoreError, match="group 'w' is open in another supervisor"):
            async with Program().start(**options):
                pass
        if "budget" in options:
            with pytest.raises(StoreError, match="open in another supervisor"):
                async with Program().start(resume=False):
                    pass
    async with Program().start(**options) as group:
        assert (await group.run("Go")).state == "completed"


async def test_a_step_that_another_block_is_running_fails_alone(program):
    program.special["hang"] = HANG
    async with program.start() as group, group.spawn("hang") as child:
        await until(child, object, lambda event: event.type == "text_delta")
        async with program.supervisor.group("w", resume=True) as second:
            twin = await second.run("hang")
        assert (twin.stop_reason, child.state) == ("spawn_error", "running")
        assert "is still running" in twin.error


async def test_a_resume_takes_up_what_a_drain_has_cancelled(program):
    program.special = {2: Call("ls"), 3: HANG}
    async with program.start(limit=1) as group:
        children = [group.spawn(prompt) for prompt in ("done", "long", "queued")]
        await until(children[1], object, lambda event: event.type == "text_delta")
        await program.supervisor.drain(0)
    code, out, _ = await cli("batches", "--store", "s.db", "--json")
    assert (code, json.loads(out)[0]["state"]) == (0, "stopped")
    async with program.start(limit=1) as group:
        children = [group.spawn(prompt) for prompt in ("done", "long", "queued")]
    assert [child.result.output for child in children] == ["answer 1", "answer 4", "answer 5"]
    code, out, _ = await cli("batches", "--store", "s.db", "--json")
    [summary] = json.loads(out)
    assert [summary[name] for name in ("state", "rows", "completed")] == ["finished", 3, 3]
    assert (await cli("status", "--store", "s.db", "--batch", "w"))[0] == 0
    assert (await cli("report", "--store", "s.db", "--batch", "w", "-o", "r.html"))[0] == 0
    assert "answer 5" in await trio.Path("r.html").read_text()


async def test_cancelling_the_batch_stops_a_group_that_stays_open(program):
    program.special["hang"] = HANG
    async with program.start() as group:
        child = group.spawn("hang")
        await until(child, object, lambda event: event.type == "text_delta")
        assert (await cli("cancel", "--store", "s.db", "--batch", "w"))[0] == 0
        assert [child.result.cancelled_by, (await group.run("next")).cancelled_by] == ["user"] * 2


async def test_the_store_shows_the_group_metadata_and_model(program):
    store = Store("s.db")
    async with program.start(resume=False) as group:
        child = group.spawn(Task("Go", key="k", metadata={"user": "é\ud800", "n": [1.5]}))
        assert (await store.status(child.id)).batch == "w"
    [status] = await store.children()
    assert (status.metadata, status.model) == (child.task.metadata, child.result.model)
    assert {(event.key, event.group) for event in await read_log(store, "k")} == {("k", "w")}


async def test_a_resolved_step_keeps_its_answer_and_is_not_resolved_twice(repository):
    rows = [row("one", "echo one > a.txt"), row("two", "echo two > a.txt")]

    async def workflow():
        requests = []
        runner = RunnerWithShell(play({"echo two > a.txt": ["echo both > a.txt"]}), requests)
        async with open_supervisor(runner=runner, store="../s.db") as supervisor:
            async with supervisor.group("w", resume=True) as group:
                results = [await group.run(task) for task in rows]
                merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
        ids = [result.id for result in (*results, *merged.included)]
        return ids, text_of("a.txt"), group.usage.turns, len(requests)

    first = await workflow()
    assert first[1:] == ("both", 6, 6)
    assert await workflow() == (*first[:3], 0)
    git("branch", "-D", "all")  # This is as if the kill had come before the merge's commit.
    assert await workflow() == (*first[:3], 0)


async def test_a_step_that_goes_back_to_its_old_prompt_stands_for_its_row_again(program):
    for prompt, answer in [("A", 1), ("B", 2), ("A", 1), ("B", 2), ("A", 1), ("C", 3), ("B", 2)]:
        async with program.start() as group:
            result = await group.run(Task(prompt, key="k"))
        [stored] = await Store("s.db").results(batch="w")
        assert (result.value, stored.id) == (f"answer {answer}", result.id)


@pytest.mark.parametrize("way", ["run", "map"])
async def test_what_a_tool_starts_never_answers_a_later_call(program, way):
    seen = []

    async def look() -> str:
        if way == "run":
            seen.append(await group.run(Task("State?", tools=[])))
        else:
            async with group.map([Task("State?", tools=[])]) as results:
                seen.append(await anext(results))
        return "seen"

    program.special = dict.fromkeys([1, 4], Call("look"))
    for parent in ("first", "second"):
        async with program.start() as group:
            await group.run(Task(parent, tools=[look]))
    async with program.start() as group:
        seen.append(await group.run(Task("State?", tools=[])))
    assert [result.value for result in seen] == ["answer 2", "answer 5", "answer 7"]
    assert group.usage.turns == 7


async def test_a_workflow_that_is_drained_between_steps_is_spared_by_prune(program):
    async with program.start() as group:
        await group.run("first")
        await program.supervisor.drain(10)
    assert await Store("s.db").prune() == 0


async def test_revise_keeps_the_groups_budget(repository):
    runner = RunnerWithShell(play({}), [])
    revise = ("revise", "one", "Again", "--store", "../s.db")
    async with open_supervisor(runner=runner, store="../s.db") as supervisor:
        async with supervisor.group("w", budget=Budget(turns=2)) as group:
            await group.run(row("one", "echo one > a.txt"))
            code, _, error = await cli(*revise)
            assert (code, "open in another supervisor" in error) == (2, True)
    code, _, error = await cli(*revise)
    assert (code, "budget of 2 turns is used up" in error) == (2, True)
