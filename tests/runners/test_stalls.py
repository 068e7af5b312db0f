"""No answer and no arguments hold up real Pi or the supervisor, on either runner."""

import json
import math
from contextlib import asynccontextmanager
from functools import reduce
from typing import Literal

import attrs
import pytest
import trio

from nursery_agents import Budget, Task, Timeouts, open_supervisor
from nursery_agents._tools.validation import validation
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, Reply, ScriptedRunner, _openai
from tests.runners.sampling import sampled_on
from tests.support import Review, bash, by_prompt, relay, subagent, submit


@attrs.frozen
class Sum:
    inner: "Sum | Product | None"
    operator: Literal["+"]


@attrs.frozen
class Product:
    inner: "Sum | Product | None"
    operator: Literal["*"]


def products(depth):
    """Each level fails the first branch only after all that is inside it has been looked at."""
    return reduce(lambda inner, _: {"inner": inner, "operator": "*"}, range(depth), None)


def branch(operator):
    properties = {"inner": {"$ref": "#"}, "operator": {"const": operator}}
    return {"type": "object", "properties": properties}


@sampled_on(SdkRunner)
async def test_a_deep_answer_to_a_recursive_union_is_accepted(pi, kind):
    async def echo(term: Sum | Product) -> Sum | Product:
        return term

    schema = {"anyOf": [branch("+"), branch("*"), {"type": "null"}]}
    script = by_prompt(
        {
            "22": submit(value=products(22)),
            "60": submit(value=products(60)),
            "tool": relay(Call("echo", {"term": products(60)})),
        }
    )
    async with pi.open(script, kind=kind) as (supervisor, _):
        for depth in (22, 60):
            result = await supervisor.run(Task(str(depth), output_type=schema))
            assert result.value == products(depth)
        typed = await supervisor.run(Task("60", output_type=Sum | Product))
        echoed = await supervisor.run(Task("tool", tools=[echo]))
    assert attrs.asdict(typed.value) == json.loads(echoed.output) == products(60)


@pytest.mark.extended
async def test_many_unique_items_are_accepted_and_a_repeat_is_not(pi, kind):
    items = [{"n": n} for n in range(30_000)]
    steps = [submit(value=[*items, {"n": 7}]), submit(value=items)]
    task = Task("task", output_type={"type": "array", "uniqueItems": True})
    result, requests = await pi.run({"task": steps}, task, kind=kind)
    assert result.value == items
    assert "7 and 30000 are both {'n': 7}" in requests[-1].user_messages[-1]


@asynccontextmanager
async def supervisor_on(pi, kind, script):
    if kind is ScriptedRunner:
        async with open_supervisor(runner=ScriptedRunner(script)) as supervisor:
            yield supervisor
    else:
        # After a jump of the clock, a shared host would seem to have sent no heartbeat for days.
        options = {"hang_timeout": math.inf} if kind is SdkRunner else {}
        async with pi.open(script, kind=kind, **options) as (supervisor, _):
            yield supervisor


@pytest.mark.parametrize(
    "kind",
    [
        ScriptedRunner,  # The supervisor validates, whatever the runner.
        pytest.param(SubprocessRunner, marks=pytest.mark.extended),
        pytest.param(SdkRunner, marks=pytest.mark.extended),
    ],
)
@pytest.mark.parametrize("ending", ["run_timeout", "cancelled"])
async def test_a_validation_under_way_is_stopped(pi, kind, ending, monkeypatch, mock_clock):
    mock_clock.rate = 1
    monkeypatch.setattr(validation, "MAX_SECONDS", math.inf)
    schema = {"type": "array", "items": {"anyOf": [{"const": n} for n in range(3000)]}}
    task = Task("task", output_type=schema, timeouts=Timeouts(run=1e6, idle=1e7))
    token, has_begun, under_way = trio.lowlevel.current_trio_token(), trio.Event(), set()
    advance = validation.Validation.advance

    def watched(self, seconds):
        under_way.add(self)
        token.run_sync_soon(has_begun.set)
        try:
            return advance(self, seconds)
        finally:
            under_way.remove(self)

    monkeypatch.setattr(validation.Validation, "advance", watched)
    async with supervisor_on(pi, kind, {"task": submit(value=[2999] * 90_000)}) as supervisor:
        child = supervisor.spawn(task)
        await has_begun.wait()
        if ending == "cancelled":
            child.cancel()
        else:
            mock_clock.jump(1e6)
        result = await child.wait()
        assert (result.stop_reason, result.usage.turns, under_way) == (ending, 1, set())


WORDS = r"^(\w+\s?)*$"
SENTENCE = "An ordinary sentence that describes what the agent has found ends with a full stop."
# Each has a part of a schema, a value on which a naive search never ends, and a valid value.
PATTERNS = [
    ({"type": "string", "pattern": WORDS}, SENTENCE, "Just words"),
    ({"propertyNames": {"pattern": WORDS}}, {SENTENCE: 1}, {"Just words": 1}),
    (
        {"patternProperties": {WORDS: {}}, "additionalProperties": False},
        {SENTENCE: 1},
        {"Just words": 1},
    ),
]


@sampled_on(SdkRunner)
async def test_a_pattern_holds_up_no_sibling_and_reaches_the_provider(pi, kind, monkeypatch):
    bodies, read_request = [], _openai.read_request
    monkeypatch.setattr(
        _openai, "read_request", lambda body: bodies.append(json.loads(body)) or read_request(body)
    )
    script = {"sibling": "done"}
    async with pi.open(script, kind=kind) as (supervisor, _):
        for inner, bad, good in PATTERNS:
            bodies.clear()
            script["task"] = [submit(text=bad), submit(text=good)]
            schema = {"type": "object", "properties": {"text": inner}}
            child = supervisor.spawn(Task("task", output_type=schema))
            assert (await supervisor.run(Task("sibling", tools=[]))).output == "done"
            result = await child.wait()
            assert (result.value, result.usage.turns) == ({"text": good}, 2)
            offered = [tool["function"] for body in bodies for tool in body.get("tools", ())]
            schemas = [tool["parameters"] for tool in offered if tool["name"] == "submit_answer"]
            assert schemas == [schema] * 2


@pytest.mark.extended
async def test_huge_wrong_arguments_give_a_short_error(pi, kind):
    async def add(rows: dict[str, list[int]]) -> int:
        return 0

    rows = {"k" * 100_000: ["x"] * 50_000}  # With its path on each line, the error has 5 GB.
    calls = [Call("add", {"rows": rows}), subagent(tasks=[None, *[{"task": []}] * 1000])]
    steps = [Reply(calls=calls), submit(value=rows), submit(value={})]
    task = Task("task", output_type=dict[str, list[int]], tools=[add], delegate=True)
    result, requests = await pi.run({"task": steps}, task, kind=kind)
    assert result.value == {}
    for error in (*requests[-1].tool_results[:2], requests[-1].user_messages[-1]):
        assert ("is not of type" in error, len(error) < 5000) == (True, True)


@sampled_on(SdkRunner)
async def test_each_refusal_uses_a_try_whoever_made_it(pi, kind):
    schema = {"type": "object", "properties": {"to": {"format": "email"}}, "required": ["to"]}
    script = by_prompt(
        {
            "beside": lambda request: Reply(calls=[submit(notes=[]), bash("true")]),
            "alone": lambda request: submit(to="nobody") if request.turn else submit(),
        }
    )
    async with pi.open(script, kind=kind) as (supervisor, _):
        beside = await supervisor.run(Task("beside", output_type=Review, answer_tries=2))
        alone = await supervisor.run(Task("alone", output_type=schema))
        capped = await supervisor.run(Task("alone", output_type=schema, budget=Budget(turns=2)))
    assert "$: 'score' is a required property" in beside.error
    assert (alone.stop_reason, alone.usage.turns) == ("invalid_answer", 3)
    assert "$.to: 'nobody' does not have the format 'email'" in alone.error
    assert (capped.stop_reason, capped.usage.turns) == ("budget_exceeded", 2)
