"""What a result says of an agent that gives no usable answer, or that goes round in circles."""

import json
from contextlib import asynccontextmanager

import pytest

from nursery_agents import Task, Timeouts, open_supervisor
from nursery_agents._values.repeats import WARNING
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.exhaustive import extended_if, other_versions
from tests.support import (
    HANG,
    PINNED,
    Review,
    bash,
    by_prompt,
    real_pi,
    run_one,
    submit,
)

SECRET = "s3cr3t-0123456789"
MISSING = Call("read", {"path": "missing"}, output="ENOENT", is_error=True)
OTHER = Call("read", {"path": "other"}, is_error=True)


@pytest.fixture(
    params=[
        None,
        *[(kind, PINNED) for kind in (SubprocessRunner, SdkRunner)],
        *[
            extended_if(is_in_turn, (kind, version))
            for is_in_turn, version, kind in other_versions((SubprocessRunner, SdkRunner), turn=1)
        ],
    ],
    ids=lambda param: f"{param[0].__name__} {param[1]}" if param else "scripted",
)
def open_any(request):
    """Opens a supervisor on each runner in turn."""

    @asynccontextmanager
    async def open_any(script):
        if request.param is None:
            async with open_supervisor(runner=ScriptedRunner(script)) as supervisor:
                yield supervisor
        else:
            kind, version = request.param
            async with real_pi(version).open(script, kind=kind) as (supervisor, _):
                yield supervisor

    return open_any


async def test_a_result_has_the_answer_that_was_not_accepted(open_any, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    script = {
        "early": [Reply("It is 42.", calls=[bash(":")]), ""],
        "wrong type": [submit(score="low"), submit(score=f"high {SECRET}")],
        "too high": [submit(score=11), "I give up."],
    }
    typed = {"output_type": Review, "answer_tries": 2}
    async with open_any(script) as supervisor:
        children = [
            supervisor.spawn("early"),
            supervisor.spawn(Task("wrong type", **typed)),
            supervisor.spawn(Task("too high", **typed)),
        ]
    assert [(c.result.stop_reason, c.result.output, c.result.answer) for c in children] == [
        ("empty_answer", "It is 42.", None),
        ("invalid_answer", '{"score": "high [secret:MY_TOKEN]"}', None),
        ("invalid_answer", '{"score": 11}', None),
    ]


async def test_an_agent_that_may_delegate_keeps_its_last_text_too():
    runner = ScriptedRunner({"a": [Reply("It is 42.", calls=[bash(":")]), ""]})
    result = await run_one(runner, Task("a", delegate=True))
    assert (result.stop_reason, result.output) == ("empty_answer", "It is 42.")


async def test_a_rejected_answer_is_masked_before_it_is_cut():
    runner = ScriptedRunner({"a": submit(value="x" * 99_994 + SECRET * 1000)})
    task = Task("a", output_type=int, answer_tries=1, env={"MY_TOKEN": SECRET})
    assert (await run_one(runner, task)).output == f'"{"x" * 99_994}[secr…'


async def test_an_answer_past_the_limits_is_in_the_result():
    deep = json.loads("[" * 70 + "]" * 70)
    task = Task("a", output_type={}, answer_tries=1)
    result = await run_one(ScriptedRunner({"a": submit(value=deep)}), task)
    assert (result.stop_reason, json.loads(result.output)) == ("invalid_answer", {"value": deep})


def until_warned(call):
    def script(request):
        warned = [WARNING.strip() in each for each in request.tool_results]
        return f"warned after {len(warned)}" if any(warned) else call

    return script


async def test_an_agent_that_repeats_a_failing_call_is_warned_and_then_stopped(open_any):
    script = {
        "stubborn": lambda request: MISSING,
        "heeds": until_warned(MISSING),
        "no such tool": until_warned(Call("nothing", is_error=True)),
    }
    async with open_any(by_prompt(script)) as supervisor:
        stubborn, *others = map(supervisor.spawn, script)
    result = stubborn.result
    assert (result.state, result.stop_reason) == ("failed", "repeated_failure")
    assert result.error.startswith("the same call of read failed 50 times in a row: ")
    assert (result.usage.turns, "ENOENT" in result.error) == (50, True)
    assert [child.result.value for child in others] == ["warned after 10"] * 2


async def test_only_the_same_failure_in_a_row_counts(open_any):
    works = bash(":")
    calls = [*[MISSING] * 9, OTHER, *[MISSING] * 9, works, *[MISSING] * 9, *[works] * 11]
    script = {"task": lambda r: calls[r.turn] if r.turn < len(calls) else "".join(r.tool_results)}
    async with open_any(by_prompt(script)) as supervisor:
        result = await supervisor.run("task")
    assert ("ENOENT" in result.value, WARNING.strip() in result.value) == (True, False)


async def test_an_agent_is_not_stopped_before_it_could_read_the_warning():
    runner = ScriptedRunner({"a": [Reply(calls=[MISSING] * 60), "I see."]})
    assert (await run_one(runner, "a")).value == "I see."


async def test_a_resume_takes_a_repeated_failure_as_the_tasks_own():
    async def refuse(request):
        return False

    tasks = [Task("a", approve=refuse)]
    runner = ScriptedRunner(lambda request: bash("rm a"))
    results = []
    for _ in range(2):
        async with open_supervisor(runner=runner, store="s.db") as supervisor:
            async with supervisor.map(tasks, batch="b", resume=True) as mapped:
                results += [(each.stop_reason, each.resumed) async for each in mapped]
    assert results == [("repeated_failure", False), ("repeated_failure", True)]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Reply("late", delay=99), "while waiting for the model to reply"),
        (HANG, "while waiting for the rest of the model's reply"),
        (Call("bash", {"command": "make"}, seconds=99), "in bash: make"),
    ],
)
async def test_an_idle_timeout_says_what_it_waited_for(step, words, autojump_clock):
    result = await run_one(ScriptedRunner({"a": step}), Task("a", timeouts=Timeouts(idle=2)))
    assert (result.stop_reason, result.error) == ("idle_timeout", f"no progress for 2 s {words}")
