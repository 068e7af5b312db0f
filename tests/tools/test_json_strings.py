"""An array or an object that a model sends as a string of JSON."""

import json
from typing import Any

import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents._tools.answers import InvalidAnswerError, answer_format
from nursery_agents.testing import Call, ScriptedRunner
from tests.support import Review, by_prompt, recall, relay, run_one, subagent, submit

NUMBERS = {"type": "array", "items": {"type": "integer"}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def unpack(kind, value):
    return answer_format(kind).unpack({"value": value})


@pytest.mark.parametrize(
    ("kind", "sent", "read"),
    [
        (list[int], " [1, 2]", [1, 2]),
        (list[int] | None, "[]", []),
        (dict[str, list[int]], '{"a": "[1]", "b": [2]}', {"a": [1], "b": [2]}),
        (list[Review], ['{"score": 1, "notes": "[\\"[a]\\"]"}'], [{"score": 1, "notes": ["[a]"]}]),
        (list[str], '["[1]"]', ["[1]"]),
        (tuple[str, list[int]], ["[1]", "[1]"], ["[1]", [1]]),
        ({"type": "array", "items": {"$ref": "#"}}, '["[]"]', [[]]),
        ({"allOf": [{"minItems": 1}, NUMBERS]}, "[1]", [1]),
        ({"oneOf": [NUMBERS, {"const": None}]}, "[1]", [1]),
        ({"enum": [[1], [2]]}, "[1]", [1]),
        ({"$schema": DRAFT_7, "items": [NUMBERS]}, ["[1]", "[1]"], [[1], "[1]"]),
    ],
)
async def test_a_string_is_read_where_the_schema_allows_no_string(kind, sent, read):
    assert unpack(kind, sent) == read
    await answer_format(kind).structure(read)


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (str, "[1]"),
        (Any, ["[1]"]),
        (list[int] | str, "[1]"),
        ({"type": ["array", "string"]}, "[1]"),
        ({"items": {"type": "integer"}}, "[1]"),
        ({"anyOf": [{"items": NUMBERS}, {"items": {"type": "string"}}]}, ["[1]"]),
        ({"patternProperties": {"a": {}}, "additionalProperties": NUMBERS}, {"a": "[1]"}),
        (
            {"$schema": DRAFT_7, "$ref": "#/definitions/a", "definitions": {"a": {}}, **NUMBERS},
            "[]",
        ),
    ],
)
async def test_valid_data_never_changes(kind, sent):
    assert unpack(kind, sent) == sent
    await answer_format(kind).structure(sent)


@pytest.mark.parametrize(
    ("kind", "sent", "words"),
    [
        (int, "3", "'3' is not of type 'integer'"),
        (int, "[3]", "'[3]' is not of type 'integer'"),
        (list[int] | None, "null", "'null' is not valid"),
        (list[int], '["3"]', "$[0]: '3' is not of type 'integer'"),
        (list[int], "[1, 2", "'[1, 2' is not of type 'array'"),
        (list[int], "{}", "'{}' is not of type 'array'"),
        (list[float], "[NaN]", "is not of type 'array'"),
        (list[float], "[1e999]", "is not of type 'array'"),
        ({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}, "[]", "refers to itself without end"),
    ],
)
async def test_everything_else_stays_strict(kind, sent, words):
    with pytest.raises(InvalidAnswerError) as caught:
        await answer_format(kind).structure(unpack(kind, sent))
    assert words in str(caught.value)


def test_the_limits_count_what_the_strings_hold():
    kind = list[list[Any]]
    deep = "[" * 64 + "]" * 64
    assert unpack(kind, [deep]) == [json.loads(deep)]
    for too_deep in (f"[{deep}]", "[" * 1_000_000):
        with pytest.raises(InvalidAnswerError, match="nested more than 64 deep"):
            unpack(kind, [too_deep])
    half = [0] * 49_998
    assert unpack(kind, [json.dumps(half), json.dumps([*half, 0])]) == [half, [*half, 0]]
    with pytest.raises(InvalidAnswerError, match="more than 100,000 values"):
        unpack(kind, [json.dumps([*half, 0])] * 2)


async def test_a_secret_that_only_the_reading_reveals_is_masked():
    secret = "s3cr3t-0123456789"
    runner = ScriptedRunner({"a": submit(value=f'["\\u0073{secret[1:]}"]')})
    result = await run_one(runner, Task("a", output_type=list[str], env={"MY_TOKEN": secret}))
    assert result.value == ["[secret:MY_TOKEN]"]


async def total(numbers: list[int], label: str = "") -> str:
    return f"{label}{sum(numbers)}"


async def check_each_tool(supervisor):
    approved = []

    async def approve(request):
        approved.append(request.arguments)
        return True

    answer = supervisor.spawn(Task("answer", output_type=list[Review]))
    tool = supervisor.spawn(Task("tool", tools=[total], approve=approve))
    strict = supervisor.spawn(Task("strict", tools=[total]))
    parent = supervisor.spawn(Task("parent", delegate=True))
    assert (await answer.wait()).value == [Review(1, ["a"])]
    assert answer.result.output == '[{"score": 1, "notes": ["a"]}]'
    assert (await tool.wait()).value == "[0]3"
    assert approved == [{"numbers": [1, 2], "label": "[0]"}]
    assert "$.numbers[0]: '1' is not of type 'integer'" in (await strict.wait()).value
    assert "parent|" in (await parent.wait()).value


def fork_or_recall(request):
    if len(request.user_messages) > 1:
        return recall(request)
    return relay(subagent(tasks=json.dumps([{"task": "fork", "context": "forked"}])))(request)


SCRIPT = by_prompt(
    {
        "answer": submit(value=json.dumps([{"score": 1, "notes": '["a"]'}])),
        "tool": relay(Call("total", {"numbers": "[1, 2]", "label": "[0]"})),
        "strict": relay(Call("total", {"numbers": '["1"]'})),
        "parent": fork_or_recall,
    }
)


async def test_each_tool_reads_strings_on_real_pi(pi, kind):
    async with pi.open(SCRIPT, kind=kind) as (supervisor, _):
        await check_each_tool(supervisor)


async def test_each_tool_reads_strings_on_the_scripted_runner():
    async with open_supervisor(runner=ScriptedRunner(SCRIPT)) as supervisor:
        await check_each_tool(supervisor)
