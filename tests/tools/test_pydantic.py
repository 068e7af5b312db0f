"""Pydantic's types as answers, as tools' arguments and as tools' results."""

import dataclasses
import datetime
import enum
import json
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID, uuid4

import attrs
import cattrs
import pydantic
import pydantic.v1
import pytest
import trio
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveInt,
    RootModel,
    SecretStr,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType

from nursery_agents import Persistent, Task, open_supervisor
from nursery_agents._tools.answers import InvalidAnswerError, answer_format
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import (
    Call,
    Reply,
    ScriptedRunner,
    _anthropic,
    _openai,
    _openai_responses,
    open_scripted_model,
)
from tests.ray_cluster import ON_RAY
from tests.support import by_prompt, relay, run_one, submit
from tests.tools.test_parameters import assert_providers_take

T = TypeVar("T")
ID = "12345678-1234-4234-8234-123456789abc"
Doubled = Annotated[int, AfterValidator(lambda number: 2 * number)]


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Finding(BaseModel):
    """One bug."""

    line: int = Field(ge=1, description="Where it is")
    level: Level = Level.LOW

    @pydantic.field_validator("line")
    @classmethod
    def is_in_the_file(cls, line):
        if line > 100:
            raise ValueError("the file has only 100 lines")
        return line


class Tree(BaseModel):
    name: str
    children: "list[Tree]" = []


class Question(BaseModel):
    answer: "Answer | None" = None


class Answer(BaseModel):
    questions: list[Question]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: list[str] = []


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
AnyPet = TypeAliasType("AnyPet", Cat | Dog)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    due_date: datetime.date
    sender: str = Field("me", alias="from")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime.datetime
    id: UUID
    price: Decimal
    level: Level
    pair: tuple[int, str]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: int = 0


class Late(BaseModel):
    model_config = ConfigDict(defer_build=True)
    a: int


class Texts(BaseModel):
    word: str = Field("a", pattern=r"^\w+$")
    code: str = Field("a", pattern="(?i)^a$")
    at: datetime.time = datetime.time()


class Code(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return handler(Annotated[str, Field(max_length=2), AfterValidator(str.upper)])


@attrs.frozen
class Point:
    x: int = attrs.field(validator=attrs.validators.ge(0))


@attrs.frozen
class InAttrs:
    finding: Finding
    number: "Doubled" = 0


@dataclasses.dataclass
class InDataclass(Generic[T]):
    item: "T"
    numbers: "list[Doubled]"


class InTypedDict(TypedDict):
    number: "NotRequired[Doubled]"


class InTuple(NamedTuple):
    number: Doubled


@dataclasses.dataclass
class Plain:
    finding: Finding


@dataclasses.dataclass
class WithField:
    number: int = Field(3, ge=1)


class Around(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    plain: Plain
    points: Sequence[Point]


@pydantic.dataclasses.dataclass
class Checked:
    number: Doubled
    name: str = Field("a", min_length=1)


STRICT = {"at": "2030-01-02T03:04", "id": ID, "price": "1.10", "level": "high", "pair": [1, "a"]}
LINE = {"line": 1}
FOUND = Finding(line=1)


def read(kind, data):
    form = answer_format(kind)
    is_wrapped = list(form.tool["parameters"]["properties"]) == ["value"]
    return trio.run(form.structure, form.unpack({"value": data} if is_wrapped else data))


@pytest.mark.parametrize(
    ("kind", "good", "value", "bad", "words"),
    [
        (Finding, LINE, FOUND, {"line": 101}, "only 100 lines @ $.line"),
        (Finding, LINE, FOUND, {"line": "1"}, "$.line: '1' is not of type"),
        (Finding, LINE, FOUND, {"line": 1, "levl": "high"}, "levl"),
        (list[Finding], [LINE], [FOUND], [LINE, {"line": 101}], "@ $[1].line"),
        (dict[str, Finding], {"a": LINE}, {"a": FOUND}, {"a": {"line": 0}}, "$.a.line"),
        (Finding | None, None, None, {"line": 101}, "only 100 lines"),
        (Finding | str, "none", "none", 1, "not valid under any"),
        (Finding | Tree, {"name": "a"}, Tree(name="a"), {}, "not valid under any"),
        (list[Cat] | list[Dog], [{"tricks": []}], [Dog()], [1], "not valid under any"),
        (Cat | Point, {"x": 1}, Point(1), {"x": "1"}, "not valid under any"),
        (Point | Finding, LINE, FOUND, {"x": -1}, "'x' must be >= 0"),
        (Pet, {"kind": "dog"}, Dog(), {"kind": "cat", "lives": 10}, "$.lives: 10 must be at most"),
        (list[AnyPet], [{"tricks": []}], [Dog()], [{"kind": "cow"}], "$[0]"),
        (
            list[Tree],
            [{"name": "a", "children": [{"name": "b"}]}],
            [Tree(name="a", children=[Tree(name="b")])],
            [{"name": "a", "children": [{}]}],
            "$[0].children[0]",
        ),
        (
            Question,
            {"answer": {"questions": [{}]}},
            Question(answer={"questions": [{}]}),
            {"answer": {"questions": [1]}},
            "$.answer.questions[0]",
        ),
        (RootModel[list[Doubled]], [1], RootModel[list[Doubled]]([1]), ["a"], "$[0]"),
        (Page[Finding], {"items": [LINE]}, Page(items=[FOUND]), {"items": [{"line": 101}]}, "[0]"),
        (
            Camel,
            {"dueDate": "2030-01-02", "from": "you"},
            Camel(dueDate="2030-01-02", **{"from": "you"}),
            {"dueDate": "soon"},
            "@ $.dueDate",
        ),
        (
            Strict,
            STRICT,
            Strict.model_validate_json(json.dumps(STRICT)),
            {**STRICT, "id": ""},
            "id",
        ),
        (Open, {"b": 1}, Open(b=1), {"a": None}, "$.a"),
        (Late, {"a": 1}, Late.model_construct(a=1), {}, "'a' is a required"),
        (
            Texts,
            {"word": "größe", "code": "A", "at": "03:04"},
            Texts(word="größe", code="A", at="03:04"),
            {"word": "a b"},
            "should match pattern",
        ),
        (InAttrs, {"finding": LINE, "number": 2}, InAttrs(FOUND, 4), {"finding": {}}, "$.finding"),
        (
            InDataclass[Finding],
            {"item": LINE, "numbers": [2]},
            InDataclass(FOUND, [4]),
            {"item": {"line": 101}, "numbers": []},
            "@ $.item.line",
        ),
        (InTypedDict, {"number": 2}, {"number": 4}, {"number": "a"}, "$.number"),
        (InTuple, [2], (4,), ["a"], "$[0]"),
        (WithField, {}, WithField(3), {"number": 0}, "at least 1"),
        (
            Around,
            {"plain": {"finding": LINE}, "points": [{"x": 1}]},
            Around(plain=Plain(FOUND), points=[Point(1)]),
            {"plain": {"finding": LINE}, "points": [{"x": -1}]},
            "'x' must be >= 0",
        ),
        (Checked, {"number": 2}, Checked(2), {"number": 2, "name": ""}, "$.name"),
        (PositiveInt, 1, 1, 0, "more than 0"),
        (Annotated[list[Point], Field(min_length=1)], [{"x": 1}], [Point(1)], [], "at least 1"),
        (HttpUrl, "https://bücher.example", HttpUrl("https://bücher.example"), "ftp://a", "scheme"),
        (SecretStr, "a", SecretStr("a"), 1, "not of type"),
        (list[Code], ["de"], ["DE"], ["deu"], "at most 2"),
        (dict[str, pydantic.JsonValue], {"a": [1]}, {"a": [1]}, [], "not of type"),
        (UUID, ID, UUID(ID), "7", "uuid"),
        (list[Decimal], ["1.10", 0.1], [Decimal("1.10"), Decimal("0.1")], ["NaN"], "not match"),
    ],
)
def test_a_type_takes_its_values_and_says_what_is_wrong_with_others(kind, good, value, bad, words):
    assert read(kind, good) == value
    with pytest.raises(InvalidAnswerError, match=re.escape(words)):
        read(kind, bad)
    form = answer_format(kind)
    assert_providers_take(form.tool["parameters"])
    # A node of a cluster has only the schema, and must offer the same tool.
    assert answer_format(form.schema).tool == form.tool


def test_the_schema_has_what_the_model_says_and_no_reference_without_need():
    level = {"enum": ["low", "high"], "title": "Level", "type": "string", "default": "low"}
    assert answer_format(list[Finding]).schema["items"] == {
        "type": "object",
        "title": "Finding",
        "description": "One bug.",
        "properties": {
            "line": {"type": "integer", "minimum": 1, "description": "Where it is"},
            "level": level,
        },
        "required": ["line"],
        "additionalProperties": False,
    }
    assert [each["required"] for each in answer_format(Pet).schema["anyOf"]] == [["kind"]] * 2
    fields = answer_format(Strict).schema["properties"]
    assert (fields["at"]["format"], "items" in fields["pair"]) == ("date-time", True)
    assert [*answer_format(Tree).schema["$defs"]] == ["Tree"]


def test_a_plain_pydantic_dataclass_has_the_schema_of_any_dataclass():
    def make(decorator):
        @decorator
        class Score:
            """A score."""

            points: int = 0
            notes: list[str] | None = None

        return answer_format(Score).schema

    assert make(pydantic.dataclasses.dataclass) == make(dataclasses.dataclass)


def test_a_users_cattrs_hook_comes_first():
    class Hooked(BaseModel):
        a: int

    cattrs.register_structure_hook(Hooked, lambda data, _: "hooked")
    assert (answer_format(Hooked).schema, read(Hooked, 1)) == ({}, "hooked")


class Old(pydantic.v1.BaseModel):
    a: int


class Lock:
    pass


class WithLock(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    lock: Lock


class Unfinished(BaseModel):
    a: "Missing"  # noqa: F821


class Nested(BaseModel):
    a: int = Field(validation_alias=pydantic.AliasPath("b", 0))


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Old, "Old is a Pydantic 1 model"),
        (list[Old] | None, "Old is a Pydantic 1 model"),
        (Old | Finding, "Old is a Pydantic 1 model"),
        (WithLock, "Lock"),
        (Unfinished, "Missing"),
        (Nested, "AliasPath of Nested.a"),
    ],
)
def test_a_type_that_no_answer_could_fit_is_refused_at_the_call(kind, words):
    async def tool(argument: kind): ...

    with pytest.raises(TypeError, match=words):
        Task("a", output_type=kind)
    with pytest.raises(TypeError, match=words):
        Task("a", tools=[tool])


def test_a_field_of_pydantic_1_is_refused_as_a_default():
    def tool(number: int = pydantic.v1.Field(1)): ...

    with pytest.raises(TypeError, match="Field of Pydantic 1"):
        Task("a", tools=[tool])


@pytest.mark.parametrize("error", [KeyError("oops"), TypeError("oops"), SystemExit("oops")])
async def test_any_error_of_a_validator_is_a_failed_try(error):
    def fail(value):
        raise error

    class Broken(BaseModel):
        a: Annotated[int, AfterValidator(fail)]

    def tool(broken: Broken): ...

    task = Task("a", output_type=Broken, answer_tries=2)
    result = await run_one(ScriptedRunner(lambda _: submit(a=1)), task)
    assert (result.stop_reason, result.usage.turns) == ("invalid_answer", 2)
    assert "oops" in result.error
    assert "oops" in await outcome_of(tool, broken={"a": 1})


class Stamp(BaseModel):
    at: datetime.datetime = Field(default_factory=datetime.datetime.now)


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4, alias="orderId")
    stamp: Stamp = Field(default_factory=Stamp)
    amount: Doubled
    password: SecretStr
    tags: list[str] = Field(default_factory=list)

    @pydantic.computed_field
    def total(self) -> int:
        return self.amount + 1

    @pydantic.field_serializer("amount")
    def in_dollars(self, amount):
        return f"${amount}"


async def run_and_resume(task, step):
    results = []
    for script in (lambda _: step, {}):
        async with open_supervisor(runner=ScriptedRunner(script), store="s.db") as supervisor:
            async with supervisor.map([task], resume=True) as stream:
                results += [result async for result in stream]
    assert [result.resumed for result in results] == [False, True]
    return results


async def test_a_stored_answer_resumes_to_an_equal_value():
    written = {"amount": 2, "password": "open sesame"}
    first, second = await run_and_resume(
        Task("a", output_type=list[Order]), submit(value=[written, written])
    )
    assert first.value == second.value
    order, other = second.value
    assert (order.amount, order.password.get_secret_value()) == (4, "open sesame")
    assert order.id != other.id
    generated = {"orderId": str(order.id), "stamp": order.stamp.model_dump(mode="json")}
    assert json.loads(first.output)[0] == {**written, **generated}
    assert (await Store("s.db").result(first.id)).value == first.to_dict()["answer"]
    assert second.to_dict()["answer"] == first.to_dict()["answer"]
    rest = {"amount": "$4", "password": "**********", "tags": [], "total": 5}
    assert first.to_dict()["answer"][0] == {**generated, **rest}


class Item(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    name: str


class Basket(BaseModel):
    items: list[Item]
    gift: Item = Field(default_factory=lambda: Item(name="gift"))
    count: Doubled = Field(default_factory=lambda: 3)


@attrs.frozen
class Ticket:
    name: str
    id: UUID = attrs.Factory(uuid4)


@dataclasses.dataclass
class Queue:
    items: list[Ticket]
    at: datetime.datetime = dataclasses.field(default_factory=datetime.datetime.now)
    more: list[Ticket] = dataclasses.field(default_factory=lambda: [Ticket("more")])
    hidden: str = dataclasses.field(default_factory=lambda: "unwritten", repr=False)


@pytest.mark.parametrize("kind", [Basket, Queue])
async def test_what_factories_make_survives_a_resume(kind):
    first, second = await run_and_resume(Task("a", output_type=kind), submit(items=[{"name": "a"}]))
    assert (first.value, "unwritten" in first.output) == (second.value, False)


async def test_a_stored_answer_leaves_an_iterator_unread():
    class Lazy(BaseModel):
        numbers: Iterable[int]

    for result in await run_and_resume(Task("a", output_type=Lazy), submit(numbers=[1])):
        assert (result.to_dict()["answer"], [*result.value.numbers]) == ({"numbers": [1]}, [1])


class Forgetful(BaseModel):
    number: int

    @pydantic.model_validator(mode="after")
    def check(self):
        return self if self.number else None


class AroundForgetful(BaseModel):
    inner: Forgetful | None
    other: Annotated[Forgetful, AfterValidator(lambda each: each.number)] = 0


async def test_a_validator_must_return_its_model():
    for kind, data in [(Forgetful, {"number": 0}), (AroundForgetful, {"inner": {"number": 0}})]:
        with pytest.raises(InvalidAnswerError, match="check of Forgetful returned NoneType"):
            await answer_format(kind).structure(data)
    good = {"inner": {"number": 1}, "other": {"number": 2}}
    value = await answer_format(AroundForgetful).structure(good)
    assert (value.inner.number, value.other) == (1, 2)


@pytest.mark.parametrize(
    ("data", "words"),
    [({}, "'kind' is a required"), ({"kind": "cow"}, "'kind' must be one of ['cat', 'dog']")],
)
async def test_a_missing_or_unknown_tag_is_named(data, words):
    with pytest.raises(InvalidAnswerError, match=re.escape(words)):
        await answer_format(Pet).structure(data)


async def test_the_schema_of_a_recursive_model_needs_no_wrapper():
    schema = Tree.model_json_schema()
    assert_providers_take(answer_format(schema).tool["parameters"])
    tree = {"name": "a", "children": [{"name": "b"}]}
    result = await run_one(ScriptedRunner({"a": submit(**tree)}), Task("a", output_type=schema))
    assert (result.value, result.task.output_schema) == (tree, schema)


@pytest.mark.parametrize("example", [{"risk": "str", "n": "int"}, {"title": "str", "n": "int"}])
def test_an_example_of_an_answer_is_no_schema(example):
    with pytest.raises(ValueError, match="any answer would fit"):
        Task("a", output_type=example)


async def test_a_default_is_not_stored_if_it_is_a_secret_or_would_be_transformed(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cr3t-0123456789")

    class Login(BaseModel):
        token: str = Field(default_factory=lambda: os.environ["SERVICE_TOKEN"])

    class Count(BaseModel):
        number: Doubled = Field(default_factory=lambda: 3)

    for kind in (Login, Count):
        first, second = await run_and_resume(Task(kind.__name__, output_type=kind), submit())
        assert (first.output, first.value, second.value) == ("{}", kind(), kind())
        assert "s3cr3t" not in repr((await Store("s.db").result(first.id)).answer)


PROGRAM = """
import sys, time, uuid
from nursery_agents import Task
from nursery_agents._persistence.fingerprints import fingerprint
from nursery_agents._tools.tools import as_output

def tool(number: int) -> dict: ...

Task("a", output_type=list[int], tools=[tool])
as_output({"a": 1})
assert not [name for name in sys.modules if name.startswith("pydantic")]

from pydantic import BaseModel

class Model(BaseModel):
    at: float = time.time()
    id: str = str(uuid.uuid4())
    tags: set[str] = set("abcdefgh")
    parts: "list[Model]" = []

print(fingerprint(Task("a", output_type=Model | list[Model])))
"""


def test_pydantic_is_not_imported_for_other_types_and_a_fingerprint_is_the_same_in_each_process():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", PROGRAM], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


async def test_a_detached_task_takes_no_model():
    task = Task("task", output_type=Finding, context=Persistent("s"), on_shutdown="detach")
    async with open_supervisor(runner=SubprocessRunner(), store="db") as supervisor:
        with pytest.raises(ValueError, match="output_type as a JSON Schema"):
            supervisor.spawn(task)


async def outcome_of(function, **arguments):
    task = Task("task", tools=[function])
    return (await run_one(ScriptedRunner(relay(Call(task.tools[0], arguments))), task)).output


def search(
    site: HttpUrl,
    page: Annotated[int, Field(ge=1, description="From 1.")],
    words: str = Field(min_length=2),
    sender: str = Field("anyone", alias="from"),
    limit: "Doubled" = Field(5, le=50),  # noqa: B008
    seen: list[int] = Field(default_factory=list),  # noqa: B008
    finding: Finding | None = None,
):
    """Search.

    Args:
        page: The page.
    """
    seen.append(1)
    return [site.host, page, words, sender, limit, seen, finding]


async def test_a_tools_parameters_may_have_fields():
    [tool] = Task("task", tools=[search]).tools
    schema = tool.declaration["parameters"]
    assert pickle.loads(pickle.dumps(tool)).declaration == tool.declaration
    assert schema["required"] == ["site", "page", "words"]
    page, limit = schema["properties"]["page"], schema["properties"]["limit"]
    assert page == {"type": "integer", "minimum": 1, "description": "From 1. The page."}
    assert (limit["description"], "anyone" in json.dumps(schema)) == ("Default: 5.", False)
    least = {"site": "https://a.example", "page": 1, "words": "ab"}
    for more in ({}, {"limit": None}):
        output = await outcome_of(search, **least, **more)
        assert json.loads(output) == ["a.example", 1, "ab", "anyone", 5, [1], None]
    output = await outcome_of(search, **least, **{"from": "me", "limit": 4, "finding": LINE})
    assert json.loads(output)[3:] == ["me", 8, [1], {"line": 1, "level": "low"}]
    for name, value in {"site": "a", "page": 0, "words": "a", "limit": 51, "sender": "me"}.items():
        output = await outcome_of(search, **{**least, name: value})
        assert (output.startswith("Invalid arguments"), name in output) == (True, True)


async def test_an_error_of_a_defaults_factory_is_the_calls_error():
    def tool(number: int = Field(default_factory=lambda: 1 // 0)): ...

    assert (await outcome_of(tool)).startswith("ZeroDivisionError")


@pydantic.dataclasses.dataclass
class Account:
    name: str
    password: str = Field(exclude=True)


ORDER = Order(orderId=ID, stamp={"at": "2030-01-02T00:00"}, amount=1, password="open sesame")


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            ORDER,
            {
                "orderId": ID,
                "stamp": {"at": "2030-01-02T00:00:00"},
                "amount": "$2",
                "password": "**********",
                "tags": [],
                "total": 3,
            },
        ),
        ({"a": [InAttrs(FOUND)]}, {"a": [{"finding": {"line": 1, "level": "low"}, "number": 0}]}),
        (
            Around(plain=Plain(FOUND), points=[Point(1)]),
            {"plain": {"finding": {"line": 1, "level": "low"}}, "points": [{"x": 1}]},
        ),
        ([Account("me", "open sesame")], [{"name": "me"}]),
        (RootModel[set[int]]({1}), [1]),
        ([HttpUrl("https://a.example"), SecretStr("a")], ["https://a.example/", "**********"]),
    ],
)
async def test_a_tools_result_is_written_by_its_own_rules(value, data):
    def tool():
        return value

    assert json.loads(await outcome_of(tool)) == data


@pytest.mark.parametrize(
    ("value", "words"), [(Old(a=1), "Pydantic 1 model"), (WithLock(lock=Lock()), "Lock")]
)
async def test_a_result_that_cannot_be_written_is_the_calls_error(value, words):
    def tool():
        return value

    output = await outcome_of(tool)
    assert (output.startswith("The tool ran, but"), words in output) == (True, True)


class Report(BaseModel):
    findings: list[Finding]
    pet: Pet
    tree: Tree | None = None
    pair: tuple[int, str] = (0, "")


APIS = {
    "anthropic-messages": (_anthropic, lambda tool: tool["input_schema"]),
    "openai-completions": (_openai, lambda tool: tool["function"]["parameters"]),
    "openai-responses": (_openai_responses, lambda tool: tool["parameters"]),
}


@pytest.mark.parametrize(
    ("kind", "api"),
    [*((SubprocessRunner, api) for api in APIS), (SdkRunner, "openai-completions")],
)
async def test_on_real_pi(pi, kind, api, monkeypatch):
    module, parameters_of = APIS[api]
    read_request = module.read_request
    sent = []

    def note_tools(body):
        sent[:] = [parameters_of(tool)["properties"] for tool in json.loads(body)["tools"]]
        return read_request(body)

    def grade(finding: Finding, weight: int = Field(2, ge=1)) -> Finding:
        return Finding(line=finding.line * weight, level="high")

    monkeypatch.setattr(module, "read_request", note_tools)
    rest = {"pet": {"kind": "dog"}, "tree": {"name": "a", "children": [{"name": "b"}]}}
    steps = [
        Reply(calls=[Call("grade", {"finding": {"line": line}}) for line in (101, 3)]),
        submit(findings=[{"line": 101}], **rest),
        submit(findings=[LINE], pair=[1, "a"], **rest),
    ]
    task = Task("task", tools=[grade], output_type=Report)
    async with open_scripted_model(by_prompt({"task": steps}), api=api) as model:
        result = await run_one(kind(pi.command, env=model.env), task)
    assert result.value == Report(findings=[FOUND], pair=(1, "a"), **rest)
    last = model.requests[-1]
    assert "only 100 lines @ $.finding.line" in last.tool_results[0]
    assert json.loads(last.tool_results[1]) == {"line": 6, "level": "high"}
    assert "only 100 lines @ $.findings[0].line" in last.user_messages[-1]
    offered = [answer_format(Report).tool, task.tools[0].declaration]
    assert all(each["parameters"]["properties"] in sent for each in offered)


@ON_RAY
async def test_on_ray_the_supervisor_validates_and_the_node_needs_no_class(pi, cluster):
    class Local(BaseModel):  # No other process could unpickle this class.
        finding: Finding

    def grade(local: Local, weight: int = Field(2, ge=1)) -> Finding:
        return Finding(line=local.finding.line * weight)

    steps = [
        Call("grade", {"local": {"finding": LINE}}),
        submit(finding={"line": 101}),
        submit(finding=LINE),
    ]
    async with open_scripted_model({"task": steps}) as model:
        runner = cluster.runner(SubprocessRunner(pi.command, env=model.env))
        result = await run_one(runner, Task("task", tools=[grade], output_type=Local))
    assert (result.value, result.usage.turns) == (Local(finding=FOUND), 3)
    assert json.loads(model.requests[-1].tool_results[0])["line"] == 2
