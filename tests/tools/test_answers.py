"""Typed answers: the schema of each type, the limits, and a child's tries."""

import collections
import dataclasses
import datetime
import enum
import json
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar

import attrs
import cattrs
import pytest
import trio
from cattrs.preconf.json import make_converter
from typing_extensions import TypedDict

from nursery_agents import Budget, ChildError, Result, Task, events, open_supervisor
from nursery_agents._child.submissions import Submissions
from nursery_agents._tools.answers import InvalidAnswerError, answer_format
from nursery_agents.store import Store
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.command_line import cli
from tests.support import Review, run_one, submit

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Node:
    name: Annotated[str, "Its name"]
    children: "list[Node]" = dataclasses.field(default_factory=list)


class Loose(TypedDict):
    a: int
    b: NotRequired[str]


class Pair(NamedTuple):
    a: int
    b: str


@attrs.frozen
class Box(Generic[T]):
    items: list[T]


@attrs.frozen
class IntBox(Box[int]):
    pass


def read(kind, data):
    form = answer_format(kind)
    is_wrapped = list(form.tool["parameters"]["properties"]) == ["value"]
    return trio.run(form.structure, form.unpack({"value": data} if is_wrapped else data))


@pytest.mark.parametrize(
    ("kind", "good", "value", "bad"),
    [
        (bool, False, False, "false"),
        (int, 3, 3, 3.5),
        (float, 3, 3.0, None),
        (str, "3", "3", 3),
        (int | None, None, None, "a"),
        (int | str, "5", "5", []),
        (list[str], ["ab"], ["ab"], "ab"),
        (frozenset[int], [1], frozenset({1}), ["1"]),
        (tuple[int, ...], [1, 2], (1, 2), [None]),
        (tuple[int, str], [1, "a"], (1, "a"), ["a", 1]),
        (Pair, [1, "a"], Pair(1, "a"), [1]),
        (dict[str, int], {"a": 1}, {"a": 1}, {"a": "1"}),
        (collections.Counter[str], {"a": 1}, collections.Counter("a"), {"a": "a"}),
        (Literal["a", "b"], "b", "b", "c"),
        (Colour, "red", Colour.RED, "RED"),
        (NewType("Id", int), 1, 1, "1"),
        (Path, "a", Path("a"), 1),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2), "2 January"),
        (Loose, {"a": 1}, {"a": 1}, {"b": "x"}),
        (Box[str], {"items": ["a"]}, Box(["a"]), {"items": [1]}),
        (IntBox, {"items": [1]}, IntBox([1]), {"items": ["1"]}),
        (Review, {"score": 1}, Review(1), {"score": 1, "note": []}),
        (Review | Box[int], {"score": 1}, Review(1), {}),
        (list[Node], [{"name": "a", "children": [{"name": "b"}]}], [Node("a", [Node("b")])], [{}]),
        ({"type": "array", "items": {"$ref": "#"}}, [[]], [[]], [1]),
    ],
)
def test_a_type_takes_its_values_and_no_others(kind, good, value, bad):
    assert read(kind, good) == value
    with pytest.raises(InvalidAnswerError, match=r"\$"):
        read(kind, bad)


def test_the_schema_tells_the_model_all_that_the_type_does():
    tool = answer_format(Node).tool
    assert tool["parameters"]["properties"]["name"] == {"type": "string", "description": "Its name"}
    assert (tool["parameters"]["required"], "description" in tool["parameters"]) == (
        ["name"],
        False,
    )
    assert '"$defs"' in tool["description"]
    assert answer_format(Review).tool["parameters"]["description"] == "A verdict on one file."


def test_a_users_own_hook_is_used():
    class Money:
        pass

    with pytest.raises(TypeError, match="cannot structure"):
        Task("a", output_type=list[Money])
    cattrs.register_structure_hook(Money, lambda data, _: f"${data}")
    assert read(list[Money], [1]) == ["$1"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ({"type": "text"}, "not a JSON Schema"),
        ({"$ref": "http://127.0.0.1/a.json"}, "same schema"),
        ({"$ref": "#/$defs/Gone"}, "same schema"),
        ("Review", "cannot structure"),
        (Review(1), "must be a type"),
    ],
)
def test_a_bad_type_raises_at_the_call(kind, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Task("a", output_type=kind)


def nested(depth, wrap, core):
    return reduce(lambda inner, _: wrap(inner), range(depth), core)


def record(**fields):
    return dataclasses.make_dataclass("Record", fields.items())


def test_an_answer_has_a_limit_on_its_depth_and_its_size():
    deepest = nested(64, lambda inner: [inner], 1)
    widest = [0] * 99_999
    assert (read(Any, deepest), read(Any, widest)) == (deepest, widest)
    with pytest.raises(InvalidAnswerError, match="nested more than 64 deep"):
        read(Any, [deepest])
    with pytest.raises(InvalidAnswerError, match="more than 100,000 values"):
        read(Any, [*widest, 0])


@pytest.mark.parametrize(
    ("depth", "wrap", "core", "words"),
    [
        (150, lambda inner: {"items": inner}, {}, "nested more than 100 deep"),
        (5000, lambda inner: {"items": inner}, {}, "nested more than 100 deep"),
        (150, lambda inner: list[inner], int, "nested more than 100 deep"),
        (5000, lambda inner: list[inner], int, "nested more than 100 deep"),
        (150, lambda inner: record(a=inner), int, "nested more than 100 deep"),
        (40, lambda inner: {"allOf": [inner, inner]}, {}, "more than 20,000 values"),
        (40, lambda inner: record(a=inner, b=inner), int, "more than 20,000 values"),
        (40, lambda inner: tuple[inner], int, "more than 20,000 values"),
        (1, lambda _: {"title": "a" * 1_000_000}, {}, "more than 1,000,000 characters"),
        (1, lambda _: {"pattern": "(" * 40 + "a" + ")+" * 40}, {}, "more than 100,000 characters"),
        (1, lambda _: {"pattern": "(a{99999}){99999}"}, {}, "more than 100,000 characters"),
        (1, lambda _: {"pattern": "(?x)(a{9999}) {9999}"}, {}, "no flag x"),
    ],
)
def test_a_schema_has_a_limit_on_its_depth_and_its_size(depth, wrap, core, words):
    with pytest.raises(ValueError, match=words):
        Task("a", output_type=nested(depth, wrap, core))


def test_a_schema_just_within_the_limit_works():
    kind = nested(48, lambda inner: record(a=inner), int)
    data = nested(48, lambda inner: {"a": inner}, 1)
    assert dataclasses.asdict(read(kind, data)) == data
    assert read(nested(100, lambda inner: {"items": inner}, {}), [[]]) == [[]]


def test_a_tools_arguments_have_the_limits_of_a_schema():
    async def deep(tree: nested(150, lambda inner: list[inner], int)):
        pass

    with pytest.raises(ValueError, match="of deep, the schema is nested more than 100 deep"):
        Task("a", tools=[deep])


@pytest.mark.parametrize(
    ("depth", "words"),
    [(150, "more than 100 deep"), (100_000, "more than 100 deep"), (0, "10,000,000 bytes")],
)
async def test_the_schema_flag_has_the_same_limits(depth, words):
    Path("t.txt").write_text("task\n")
    Path("s.json").write_text('{"type": "array", "items": ' * depth + "{}" + "}" * depth)
    code, _, error = await cli("batch", "t.txt", "--schema", "s.json" if depth else "/dev/zero")
    assert (code, words in error) == (2, True), error


async def test_a_typed_result_is_still_plain_data():
    runner = ScriptedRunner({"a": submit(score=2, notes=["é"])})
    async with open_supervisor(runner=runner, store="s.db") as supervisor:
        result = await supervisor.run(Task("a", output_type=Review))
    data = {"score": 2, "notes": ["é"]}
    converter = make_converter()
    line = converter.dumps(result)
    assert (result.value, json.loads(result.output)) == (Review(2, ["é"]), data)
    assert converter.loads(line, Result[Review]).value == result.value
    for untyped in (converter.loads(line, Result), await Store("s.db").result(result.id)):
        assert (untyped, untyped.value) == (result, data)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ('{"score": 1}', "was not called"),
        ("", "was not called"),
        (submit(score=11), "'score' must be <= 10: 11 @ $"),
        (Call("submit_answer", {}, is_error=True), "'score' is a required property"),
    ],
)
async def test_tries_are_bounded_and_prose_is_no_answer(step, words):
    runner = ScriptedRunner(lambda request: step)
    result = await run_one(runner, Task("a", output_type=Review, answer_tries=2))
    assert (result.state, result.stop_reason, result.usage.turns) == ("failed", "invalid_answer", 2)
    assert words in result.error
    with pytest.raises(ChildError):
        assert result.value


async def test_the_last_submission_counts():
    steps = [
        Reply(calls=[submit(score=1), Call("bash")]),
        Reply(calls=[submit(score=2), Call("ls")]),
        "",
    ]
    result = await run_one(ScriptedRunner({"a": steps}), Task("a", output_type=Review))
    assert result.value == Review(2)


async def test_invalid_calls_that_replace_each_other_use_tries():
    runner = ScriptedRunner(lambda request: Reply(calls=[submit(value="b"), Call("ls")]))
    task = Task("a", output_type={"pattern": "a"}, answer_tries=2, budget=Budget(turns=9))
    result = await run_one(runner, task)
    assert (result.stop_reason, "'b' does not match" in result.error) == ("invalid_answer", True)


async def test_a_budget_stops_a_child_that_goes_on_after_an_invalid_answer():
    task = Task("a", output_type=Review, answer_tries=9, budget=Budget(turns=2))
    result = await run_one(ScriptedRunner(lambda request: submit(score="high")), task)
    assert (result.stop_reason, result.usage.turns) == ("budget_exceeded", 2)


async def test_an_ordinary_answer_lets_no_mock_clock_jump(autojump_clock):
    schema = {"type": "array", "items": {"pattern": "^[a-z]+$"}, "uniqueItems": True}
    result = await run_one(
        ScriptedRunner({"a": submit(value=["a"])}), Task("a", output_type=schema)
    )
    assert (result.value, trio.current_time() < 1) == (["a"], True)


@pytest.mark.parametrize("is_error", [False, True])
async def test_a_problem_shows_no_part_of_a_secret(is_error):
    secret = "s3cr3t" * 50

    def mask(data):
        return json.loads(json.dumps(data).replace(secret, "[masked]"))

    submissions = Submissions(answer_format(Review), 1, mask)
    call = {"child_id": "a", "call_id": "1"}
    submissions.observe(
        events.ToolStarted(**call, name="submit_answer", arguments={"score": secret})
    )
    submissions.observe(events.ToolEnded(**call, preview="", is_error=is_error))
    if not is_error:
        with pytest.raises(InvalidAnswerError):
            await submissions.take()
    assert submissions.exhausted.error.endswith("$.score: '[masked]' is not of type 'integer'")


async def test_an_integer_that_pi_has_rounded_is_not_an_answer(pi):
    script = {"task": [submit(value=1234567890123456789), submit(value=2**53 - 1)]}
    result, requests = await pi.run(script, Task("task", output_type=int))
    assert result.value == 2**53 - 1
    assert "too large an integer" in requests[-1].user_messages[-1]
