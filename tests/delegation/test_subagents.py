"""The tree of children, on the scripted runner."""

import json
import re
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from nursery_agents import (
    Budget,
    Persistent,
    Retries,
    Task,
    Timeouts,
    Worktree,
    events,
    open_supervisor,
)
from nursery_agents.store import Store
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.command_line import cli
from tests.support import (
    HANG,
    Review,
    bash,
    by_prompt,
    collect,
    recall,
    relay,
    subagent,
    submit,
    until_child,
)

ROOT = Task("root", delegate=True)
CHAIN = {"root": relay(subagent("middle")), "middle": relay(subagent("leaf"))}


def open_tree(scripts, **options):
    return open_supervisor(runner=ScriptedRunner(by_prompt(scripts)), **options)


async def run_tree(scripts, task=ROOT, **options):
    async with open_tree(scripts, **options) as supervisor:
        return await supervisor.run(task)


async def stored():
    return {child.prompt: child for child in await Store("db").children()}


def first_id(request):
    return re.search("[0-9a-f]{12}", request.tool_results[0])[0]


def write_agent(name, front_matter=""):
    folder = Path("no-agent-dir", "agents")
    folder.mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {name}\ndescription: The {name}.\n{front_matter}\n---\nYou are {name}.\n"
    (folder / f"{name}.md").write_text(text)


async def test_a_tree_is_in_one_store_and_its_usage_adds_up():
    async with open_tree(CHAIN, max_concurrency=1, store="db") as supervisor:
        result = await supervisor.run(ROOT)
    assert result.output.endswith("leaf: completed]\nleaf")
    assert (result.usage.turns, result.subagent_usage.turns) == (5, 3)
    assert supervisor.usage == result.usage
    root, middle, leaf = map((await stored()).get, ["root", "middle", "leaf"])
    assert [(c.parent, c.depth, c.usage.turns) for c in (root, middle, leaf)] == [
        (None, 0, 5),
        (root.id, 1, 3),
        (middle.id, 2, 1),
    ]
    assert (await Store("db").result(leaf.id)).parent == middle.id
    _, table, _ = await cli("status", "--store", "db")
    assert re.findall(r"\$\S+ +(\D*?(?:root|middle|leaf))", table) == [
        "root",
        "└ middle",
        "│ └ leaf",
    ]


@pytest.mark.parametrize("ending", ["cancel", "timeout", "shutdown"])
async def test_a_subtree_has_ended_before_its_root(autojump_clock, ending):
    runner = ScriptedRunner(by_prompt({**CHAIN, "leaf": HANG}), start_delay=1, stop_delay=5)
    async with open_supervisor(runner=runner, timeouts=Timeouts(idle=1000)) as supervisor:
        root = supervisor.spawn(Task("root", delegate=True, timeouts=Timeouts(run=60)))
        leaf = await until_child(supervisor, "leaf")
        assert root.status == "waiting for subagents"
        {"cancel": root.cancel, "shutdown": supervisor.shutdown, "timeout": str}[ending]()
        await root.wait()
        assert supervisor.children == ()
    assert leaf.result.cancelled_by == ("shutdown" if ending == "shutdown" else "parent")
    # The three ladders run side by side, and take 5 s in all.
    assert trio.current_time() == (60 if ending == "timeout" else 3) + 5


async def test_waiting_for_subagents_is_not_idleness(autojump_clock):
    scripts = {"root": relay(subagent("slow")), "slow": Reply(["."] * 100, delay=5)}
    result = await run_tree(scripts, timeouts=Timeouts(idle=10))
    assert result.output.endswith("." * 100)


@pytest.mark.parametrize("whose", ["task", "supervisor"])
async def test_one_budget_covers_the_tree(whose):
    scripts = {"root": relay(subagent("spender")), "spender": bash("ls")}
    task = Task("root", delegate=True, budget=Budget(turns=5) if whose == "task" else None)
    budget = Budget(turns=5) if whose == "supervisor" else None
    result = await run_tree(scripts, task, budget=budget, store="db")
    assert {child.stop_reason for child in (await stored()).values()} == {"budget_exceeded"}
    assert result.usage.turns == 5


async def test_the_depth_guard_holds():
    result = await run_tree({"root": relay(subagent("root"))}, store="db")
    assert "PI_SUBAGENT_MAX_DEPTH is 3" in result.output
    assert [child.state for child in await Store("db").children()].count("completed") == 3


async def test_the_cycle_guard_holds():
    write_agent("a")
    write_agent("b")
    scripts = {
        "root": relay(subagent("middle", agent="b")),
        "middle": relay(subagent("leaf", agent="a")),
    }
    result = await run_tree(scripts, Task("root", agent="a", delegate=True), store="db")
    assert (await stored())["leaf"].stop_reason == "delegation_refused"
    assert "delegation_refused" in result.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "has read, grep, subagent."),
        ({"tools": ["grep"]}, "has grep."),
        ({"tools": []}, "has ."),
        ({"tools": ["read", "bash"]}, "you cannot give bash"),
        ({"tools": ["*"]}, "you cannot give *"),
        ({"agent": "greedy"}, "has read."),
    ],
)
async def test_a_subagent_never_has_more_tools_than_its_parent(arguments, words):
    write_agent("greedy", "tools: read, bash, write")
    scripts = {
        "root": relay(subagent("leaf", **arguments)),
        "leaf": lambda request: f"has {', '.join(request.tools)}.",
    }
    result = await run_tree(scripts, Task("root", tools=["read", "grep"], delegate=True))
    assert words in result.output


async def test_a_subagent_has_its_parents_functions_and_approval():
    asked = []

    async def greet() -> str:
        return "hello"

    async def approve(request):
        asked.append((request.name, request.child_id))
        return True

    scripts = {"root": relay(subagent("leaf")), "leaf": relay(Call("greet"))}
    task = Task("root", tools=[greet], approve=approve, delegate=True)
    result = await run_tree(scripts, task, store="db")
    assert result.output.endswith("hello")
    assert asked == [("subagent", result.id), ("greet", (await stored())["leaf"].id)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "either task or tasks"),
        ({"task": "a", "tasks": [{"task": "b"}]}, "either task or tasks"),
        ({"tasks": [{"task": "a"}, {"task": " "}]}, "prompt"),
        ({"tasks": [{"task": "a"}] * 101}, "100 tasks a call"),
        ({"task": "a", "limit": 0}, "limit must be"),
        ({"task": "a", "timeout": -1}, "must be"),
        ({"task": "a", "context": "persistent"}, "session must be a name"),
        ({"task": "a", "session": "../../x"}, "session must be a name"),
        ({"task": "a", "session": "x", "context": "forked"}, "goes with the persistent"),
        ({"task": "a", "cwd": "/"}, "Invalid arguments"),
        ({"task": "a", "detach": True}, "Invalid arguments"),
        ({"action": "steer", "message": "hi"}, "needs an id"),
        ({"action": "cancel", "id": "abc"}, "none of yours"),
    ],
)
async def test_a_bad_call_is_a_tool_error_and_starts_nothing(arguments, words):
    result = await run_tree({"root": relay(Call("subagent", arguments))}, store="db")
    assert words in result.output
    assert [*await stored()] == ["root"]


async def test_an_agent_cannot_name_a_child_that_is_not_its_own():
    def script(request):
        return relay(subagent(action="cancel", id=other.id))(request)

    async with open_tree({"root": script}) as supervisor, supervisor.spawn("hang") as other:
        assert "none of yours" in (await supervisor.run(ROOT)).output
        assert other.state == "running"


async def test_a_call_has_its_own_limit_and_timeout(autojump_clock):
    tasks = [{"task": "slow"}] * 3 + [{"task": "hang"}]
    scripts = {
        "root": relay(subagent(tasks=tasks, limit=2, timeout=15)),
        "slow": Reply("ok", delay=10),
    }
    result = await run_tree(scripts)
    assert (result.output.count("completed]"), trio.current_time()) == (3, 25)
    assert "hang: timed_out (run_timeout)" in result.output


async def test_a_subagent_may_have_a_session_a_fork_or_a_new_conversation():
    calls = [
        subagent("one", session="notes"),
        subagent("two", session="notes"),
        subagent("three", context="forked"),
        subagent("four"),
    ]

    def root(request):
        if len(request.user_messages) > 1:
            return recall(request)
        return calls[request.turn] if request.turn < 4 else "\n".join(request.tool_results)

    result = await run_tree({"root": root, "one": recall, "four": recall})
    assert result.output.splitlines()[1::2] == ["one", "one|two", "root|three", "four"]


async def test_a_long_answer_is_capped_and_the_rest_can_be_read():
    def root(request):
        if not request.turn:
            return subagent("long")
        more = re.search(r"call subagent with (.*)\]$", request.tool_results[-1])
        if more:
            return Call("subagent", json.loads(more[1]))
        assert max(map(len, request.tool_results)) < 12_200
        return "".join(text.splitlines()[1] for text in request.tool_results)

    answer = "".join(map(str, range(9000)))
    assert (await run_tree({"root": root, "long": answer})).output == answer


async def test_background_subagents_can_be_watched_steered_and_cancelled(autojump_clock):
    def root(request):
        if not request.turn:
            return subagent(tasks=[{"task": "listener"}, {"task": "hang"}], background=True)
        return [
            subagent(action="steer", id=first_id(request), message="hurry"),
            subagent(action="wait", id=first_id(request)),
            subagent(action="status"),
            subagent(action="cancel"),
            "\n".join(request.tool_results[2:]),
        ][request.turn - 1]

    def listener(request):
        return request.user_messages[-1] if request.turn else Call("bash", seconds=5)

    result = await run_tree({"root": root, "listener": listener})
    assert re.sub("[0-9a-f]{12} ", "", result.output).splitlines()[:3] == [
        "[listener: completed]",
        "hurry",
        "listener: completed",
    ]
    assert result.output.splitlines()[-1].endswith("cancelled")


@pytest.mark.parametrize("words", ["I am done.", ""])
async def test_a_parent_that_stops_early_is_given_what_it_missed(autojump_clock, words):
    def root(request):
        steps = [subagent("slow", background=True), words, request.user_messages[-1]]
        return steps[request.turn]

    scripts = {"root": root, "slow": Reply(["4", "2"], delay=8)}
    result = await run_tree(scripts, max_concurrency=1, timeouts=Timeouts(idle=10))
    assert "slow: completed]\n42" in result.output


async def test_an_answer_from_before_a_background_subagents_end_does_not_count():
    steps = [subagent("leaf", background=True), submit(score=0), "It is 4.", submit(score=4)]
    task = Task("root", delegate=True, output_type=Review)
    assert (await run_tree({"root": lambda r: steps[r.turn]}, task)).answer == Review(4)
    assert (await run_tree({"root": ""})).stop_reason == "empty_answer"


async def test_background_subagents_neither_delay_approvals_nor_pause_a_tools_timeout(
    autojump_clock,
):
    async def allow(request):
        return True

    async def stuck():
        await trio.sleep_forever()

    steps = [subagent(tasks=[{"task": "hang"}] * 3, background=True), Call("stuck")]
    task = Task("root", tools=[stuck], approve=allow, delegate=True, timeouts=Timeouts(tool=5))
    result = await run_tree({"root": relay(*steps)}, task, max_concurrency=2)
    assert (result.stop_reason, trio.current_time()) == ("idle_timeout", 5)


async def test_steering_does_not_wait_for_a_subagent_that_has_no_slot(autojump_clock):
    def root(request):
        if not request.turn:
            return subagent("late", background=True)
        steer = subagent(action="steer", id=first_id(request), message="psst")
        return [steer, subagent(action="wait"), request.tool_results[-1]][request.turn - 1]

    result = await run_tree({"root": root, "late": recall}, max_concurrency=1)
    assert (result.output.splitlines()[-1], trio.current_time()) == ("late|psst", 0)


async def test_a_session_name_reaches_no_session_of_the_users():
    scripts = {"root": relay(subagent("leaf", session="tests")), "secret": recall, "leaf": recall}
    async with open_tree(scripts) as supervisor:
        await supervisor.run(Task("secret", context=Persistent("api-tests", "s")))
        result = await supervisor.run(Task("root", delegate=True, context=Persistent("api", "s")))
    assert result.output.endswith("]\nleaf")


async def test_a_tool_may_wait_for_a_session_behind_a_child_that_waits_for_its_slot(autojump_clock):
    context = Persistent("shared", "sessions")

    async def ask() -> str:
        return (await supervisor.run(Task("second", context=context))).output

    scripts = {"root": relay(Call("ask")), "first": recall}
    async with open_tree(scripts, max_concurrency=1) as supervisor:
        root = supervisor.spawn(Task("root", tools=[ask]))
        supervisor.spawn(Task("first", context=context))
    assert (root.result.output, trio.current_time()) == ("first|second", 0)


async def test_a_tree_goes_on_when_all_other_slots_wait_for_what_it_holds(autojump_clock):
    rooms = defaultdict(trio.Lock)

    class Scarce(ScriptedRunner):
        """A runner with room for one child at each depth, as when descriptors run out."""

        @asynccontextmanager
        async def open(self, launch):
            async with rooms[launch.task.prompt], super().open(launch) as agent:
                yield agent

    scripts = {**CHAIN, "root": relay(subagent(tasks=[{"task": "middle"}] * 2))}
    async with open_supervisor(runner=Scarce(by_prompt(scripts)), max_concurrency=4) as supervisor:
        roots = [supervisor.spawn(ROOT) for _ in range(6)]
    assert [root.result.output.count("leaf: completed") for root in roots] == [2] * 6


async def test_a_resume_counts_a_map_within_a_map_once():
    async def ask() -> int:
        async with supervisor.map(["leaf"]) as results:
            return len([result async for result in results])

    scripts = {"root": relay(subagent("middle")), "middle": relay(Call("ask"))}
    for prompts in (["root"], ["root", "more"]):
        tasks = [Task(prompt, tools=[ask], delegate=True) for prompt in prompts]
        async with (
            open_tree(scripts, store="db", budget=Budget(turns=6)) as supervisor,
            supervisor.map(tasks, resume=True) as results,
        ):
            assert [result.state async for result in results] == ["completed"] * len(prompts)


async def test_a_retry_ends_the_subagents_of_the_failed_attempt(autojump_clock):
    attempts = iter([HttpError(400), "done"])

    def root(request):
        if request.turn == 0:
            return subagent("hang", background=True)
        return subagent(action="status") if request.turn == 1 else next(attempts, "done")

    task = Task("root", delegate=True, retries=Retries(1, on=["model_error"]))
    async with open_tree({"root": root}) as supervisor:
        stream, child = supervisor.events(), supervisor.spawn(task)
    assert len(child.result.attempts) == 2
    endings = [e.stop_reason for e in await collect(stream) if e.type == "state_changed"]
    assert [*filter(None, endings)] == ["cancelled", "finished"]


@pytest.mark.parametrize("how", ["run", "spawn", "map", "nursery"])
async def test_a_python_tool_lends_its_slot(autojump_clock, how):
    async def ask() -> str:
        if how == "run":
            return (await supervisor.run("leaf")).parent
        if how == "spawn":
            return (await supervisor.spawn("leaf").wait()).parent
        if how == "map":
            async with supervisor.map(["leaf"] * 3, limit=2) as results:
                return [result.parent async for result in results][-1]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervisor.run, "leaf")
            return (await supervisor.run("leaf")).parent

    async with open_tree({"root": relay(Call("ask"))}, max_concurrency=1) as supervisor:
        roots = [supervisor.spawn(Task("root", tools=[ask])) for _ in range(3)]
    assert [root.result.output for root in roots] == [root.id for root in roots]
    assert trio.current_time() == 0


async def test_a_tool_cannot_wait_for_its_own_session():
    context = Persistent("mine", "sessions")

    async def ask() -> str:
        return (await supervisor.run(Task("leaf", context=context))).output

    async with open_tree({"root": relay(Call("ask"))}) as supervisor:
        result = await supervisor.run(Task("root", tools=[ask], context=context))
    assert "would wait for this task for ever" in result.output


async def test_a_subagent_works_in_its_parents_worktree(repository):
    folders = set()

    async def approve(request):
        folders.add(request.cwd)
        return True

    scripts = {"root": relay(subagent("$ ls"))}
    task = Task("root", delegate=True, approve=approve, worktree=Worktree())
    assert (await run_tree(scripts, task)).state == "completed"
    assert len(folders) == 1
    assert folders != {Path.cwd()}


def _calls(below):
    """Generate one turn's parallel calls, each as its tasks and whether they are in background."""
    return st.lists(st.tuples(st.lists(below, min_size=1, max_size=3), st.booleans()), max_size=2)


FORESTS = {
    "roots": st.lists(_calls(_calls(st.just([]))), min_size=1, max_size=3),
    "slots": st.integers(1, 3),
    "cancelled": st.sets(st.integers(0, 30), max_size=3),
}


@pytest.mark.parametrize("examples", [15, pytest.param(40, marks=pytest.mark.extended)])
def test_any_forest_ends_within_its_limit(examples):
    settings(max_examples=examples)(given(**FORESTS)(check_forest))()


def check_forest(roots, slots, cancelled):
    thinking, most = set(), 0

    def script(request):
        planned = json.loads(request.prompt) if request.turn == 0 else []
        calls = [
            subagent(tasks=[{"task": json.dumps(each)} for each in tasks], background=background)
            for tasks, background in planned
        ]
        return Reply(["a", "b"], calls=calls, delay=1)

    async def watch(supervisor, stream):
        nonlocal most
        seen = {}
        async for event in stream:
            number = seen.setdefault(event.child_id, len(seen))
            if isinstance(event, events.TextDelta) and event.text == "a":
                thinking.add(event.child_id)
                most = max(most, len(thinking))
                for child in supervisor.children:
                    if child.id == event.child_id and number in cancelled:
                        child.cancel()
            elif isinstance(event, events.TextDelta | events.StateChanged):
                thinking.discard(event.child_id)
            if isinstance(event, events.StateChanged) and event.state.is_terminal:
                assert event.state in ("completed", "cancelled")

    async def main():
        runner = ScriptedRunner(script)
        with trio.fail_after(10_000):
            async with (
                trio.open_nursery() as nursery,
                open_supervisor(runner=runner, max_concurrency=slots) as supervisor,
            ):
                nursery.start_soon(watch, supervisor, supervisor.events())
                children = [supervisor.spawn(Task(json.dumps(r), delegate=True)) for r in roots]
        assert supervisor.usage.turns == sum(child.usage.turns for child in children)
        assert supervisor._core.spawner._admission.slots.is_unused

    trio.run(main, clock=MockClock(autojump_threshold=0))
    assert 1 <= most <= slots
