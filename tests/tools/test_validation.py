"""The validator: its agreement with `jsonschema`, and inputs that would stall `jsonschema`."""

import math

import jsonschema
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from nursery_agents._tools.answers import InvalidAnswerError, answer_format
from nursery_agents._tools.validation import patterns, validation

NAMES = st.sampled_from(["a", "b", "ab"])
COUNTS = st.integers(0, 2)
DATA = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, 2, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=6,
)
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
PATTERNS = st.sampled_from(["^a", "b$", "^.$"])
BOUNDS = [end + unit for end in ("min", "max") for unit in ("Length", "Items", "Properties")]
ASSERTIONS = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
    "enum": st.lists(DATA, min_size=1, max_size=3),
    "const": DATA,
    "pattern": PATTERNS,
    "multipleOf": st.sampled_from([0.5, 2]),
    "uniqueItems": st.booleans(),
    "required": st.lists(NAMES, unique=True),
    "dependentRequired": st.dictionaries(NAMES, st.lists(NAMES, unique=True)),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], COUNTS),
    **dict.fromkeys([*BOUNDS, "minContains", "maxContains"], COUNTS),
}


def with_keywords(keywords):
    pairs = st.one_of([st.tuples(st.just(name), value) for name, value in keywords.items()])
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


def with_subschemas(inner):
    member = inner | st.just({"$ref": "#"})
    return with_keywords(
        {
            **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=3)),
            **dict.fromkeys(["not", "if", "then", "else", "propertyNames"], inner),
            **dict.fromkeys(["items", "contains", "additionalProperties"], member),
            **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], inner),
            "prefixItems": st.lists(member, min_size=1, max_size=2),
            "properties": st.dictionaries(NAMES, member),
            "patternProperties": st.dictionaries(PATTERNS, member),
            "dependentSchemas": st.dictionaries(NAMES, inner),
        }
    )


SUBSCHEMAS = st.recursive(st.booleans() | with_keywords(ASSERTIONS), with_subschemas, max_leaves=4)


def problems(schema, data):
    return validation.Validation(validation.link(schema), data, is_quick=False).advance(math.inf)


@pytest.mark.parametrize("examples", [40, pytest.param(200, marks=pytest.mark.extended)])
def test_the_verdict_agrees_with_jsonschema(examples):
    @settings(max_examples=examples)
    @given(with_keywords(ASSERTIONS) | with_subschemas(SUBSCHEMAS), st.lists(DATA, min_size=5))
    def compare(schema, answers):
        reference = jsonschema.Draft202012Validator(schema)
        for data in answers:
            assert (problems(schema, data) == []) == reference.is_valid(data), data

    compare()


def draft(number, **schema):
    return {"$schema": f"http://json-schema.org/draft-0{number}/schema#", **schema}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (draft(4, minimum=1, exclusiveMinimum=True), 2, 1),
        (draft(7, items=[{"type": "string"}], additionalItems=False), ["a"], ["a", "b"]),
        (draft(7, dependencies={"a": {"required": ["b"]}, "b": ["c"]}), {"c": 1}, {"b": 1}),
        (draft(7, **{"$ref": "#/$defs/a", "$defs": {"a": {"minimum": 1}}}, maximum=0), 1, 0),
        ({"$dynamicAnchor": "a", "type": "array", "items": {"$dynamicRef": "#a"}}, [[]], [1]),
        ({"uniqueItems": True}, [1, True, [1], [True], {}, []], [{"a": [1]}, {"a": [1.0]}]),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"pattern": "^[a$]+$"}, "a$", "a\n"),
        ({"pattern": r"^\d[\w-.]\W[\D]$"}, "1-éa", "\u0661-éa"),
        ({"pattern": r"^\p{L}+$"}, "é", "1"),
        ({"format": "date"}, "2028-02-29", "2027-02-29"),
        ({"format": "date-time"}, "2027-01-02T03:04:05Z", "2027-01-02"),
        ({"format": "duration"}, "P1DT2H", "PT"),
        ({"format": "email"}, "a.b@example.org", "a b@example.org"),
        ({"format": "hostname"}, "example.org", "-a.org"),
        ({"format": "ipv4"}, "192.0.2.1", "192.0.2.256"),
        ({"format": "uri"}, "https://example.org/a%20b?c#d", "example.org"),
        ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
    ],
)
def test_drafts_patterns_and_formats(schema, good, bad):
    assert (problems(schema, good), len(problems(schema, bad))) == ([], 1)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"patternProperties": {"(": {}}}, "not a regular expression"),
        ({"$ref": "#/other", "other": {"type": "text"}}, "not a JSON Schema"),
        ({"$dynamicRef": "#", "items": {"$id": "inner"}}, "only at its root"),
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused(schema, words):
    with pytest.raises(ValueError, match=words):
        answer_format(schema)


def test_a_reference_that_leads_nowhere_ends():
    assert problems({"allOf": [{"$ref": "#"}]}, 1) == ["$: the schema refers to itself without end"]


def test_a_problem_in_an_optional_value_has_its_path():
    schema = {"items": {"anyOf": [{"type": "null"}, {"properties": {"a b": {"minimum": 1}}}]}}
    assert problems(schema, [None, {"a b": 0}]) == ['$[1]["a b"]: 0 must be at least 1']


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf", "allOf"])
@pytest.mark.parametrize("core", [{}, 1])
def test_branches_that_recur_are_linear(keyword, core):
    branches = [
        {"type": "object", "properties": {"next": {"$ref": "#"}}, "maxProperties": most}
        for most in (2, 2 if keyword == "allOf" else 0)
    ]
    data = core
    for _ in range(63):
        data = {"next": data}
    found = problems({keyword: branches, "unevaluatedProperties": False}, data)
    # Both branches of `oneOf` take the empty object.
    assert (found == []) == (core == {} and keyword != "oneOf")


def test_a_schema_whose_references_double_is_linear():
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(500)}
    schema = {"$ref": "#/$defs/0", "$defs": {**steps, "500": {"type": "string"}}}
    assert (problems(schema, "a"), problems(schema, 1)[0]) == ([], "$: 1 is not of type 'string'")


@pytest.mark.parametrize("count", [3000, pytest.param(45_000, marks=pytest.mark.extended)])
async def test_unique_items_are_linear(count):
    form = answer_format({"uniqueItems": True, "unevaluatedItems": {"type": "object"}})
    items = [{"n": n} for n in range(count)]
    assert await form.structure(items) == items
    with pytest.raises(InvalidAnswerError, match=f"7 and {count} are both"):
        await form.structure([*items, {"n": 7}])


ENDLESS = "^(a|a)*$"
NEAR_MISS = "a" * 100 + "."


@pytest.mark.parametrize(
    ("schema", "data"),
    [
        ({"not": {"pattern": ENDLESS}}, NEAR_MISS),
        ({"propertyNames": {"pattern": ENDLESS}}, {NEAR_MISS: 1}),
        ({"patternProperties": {ENDLESS: {}}, "unevaluatedProperties": False}, {NEAR_MISS: 1}),
    ],
)
async def test_a_pattern_that_runs_out_of_time_refuses_the_answer(monkeypatch, schema, data):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.05)
    with pytest.raises(InvalidAnswerError, match="was not found to match"):
        await answer_format(schema).structure(data)


# Each of the items is tried against each of the branches, which takes about a minute.
WIDE = {"items": {"anyOf": [{"const": n} for n in range(300)]}}


async def test_a_validation_that_runs_out_of_time_refuses_the_answer(monkeypatch):
    monkeypatch.setattr(validation, "MAX_SECONDS", 0.05)
    with pytest.raises(InvalidAnswerError, match="could not be checked"):
        await answer_format(WIDE).structure([299] * 90_000)


async def test_the_loop_runs_while_a_pattern_is_matched(monkeypatch):
    is_matching = False
    turns = 0
    compiled = patterns.compile_pattern(ENDLESS)

    class Watched:
        def search(self, *arguments, **options):
            nonlocal is_matching
            is_matching = True
            try:
                return compiled.search(*arguments, **options)
            finally:
                is_matching = False

    async def count_turns():
        nonlocal turns
        while True:
            await trio.lowlevel.checkpoint()
            if is_matching:
                turns += 1

    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.2)
    monkeypatch.setattr(patterns, "compile_pattern", lambda pattern: Watched())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(count_turns)
        with pytest.raises(InvalidAnswerError):
            await answer_format({"pattern": ENDLESS}).structure(NEAR_MISS)
        nursery.cancel_scope.cancel()
    assert turns > 10


async def test_the_problems_of_a_huge_answer_are_short():
    form = answer_format({"additionalProperties": {"items": {"maxLength": 1}}})
    with pytest.raises(InvalidAnswerError, match="must have at most 1 characters") as caught:
        await form.structure({"k" * 1_000_000: ["x" * 1_000_000] * 50_000})
    assert len(str(caught.value)) < 6000
