"""The schema that a provider is sent for a typed answer or a tool."""

import dataclasses
import json
import re

import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents._tools.answers import InvalidAnswerError, answer_format
from nursery_agents.testing import Call, _anthropic, open_scripted_model
from tests.support import by_prompt, relay, submit

TEXT = {"type": "string"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
INVOICE = {
    "type": "object",
    "properties": {"Due date": {"type": "string", "format": "date"}, "value": {"type": "integer"}},
    "required": ["Due date"],
}
DUE = {"Due date": "2030-01-02"}


@dataclasses.dataclass
class Node:
    children: "list[Node]"


def record(**properties):
    return {"type": "object", "properties": properties}


def assert_providers_take(parameters):
    """Apply the rules by which Anthropic, Bedrock and Moonshot are reported to refuse a schema."""
    assert parameters["type"] == "object"
    assert not {"anyOf", "oneOf", "allOf"} & parameters.keys()
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in parameters["properties"])
    references = {f"#/$defs/{name}" for name in parameters.get("$defs", ())}

    def check(part):
        assert "$ref" not in part or (len(part) == 1 and part["$ref"] in references)
        return part

    json.loads(json.dumps(parameters), object_hook=check)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (INVOICE, DUE, {"Due date": "soon"}),
        (record(**{"a" * 65: TEXT}), {"a" * 65: ""}, {"a" * 65: 1}),
        (list[Node], [{"children": [{"children": []}]}], [{"children": [{}]}]),
        (Node, {"children": []}, {"children": [{}]}),
        ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[1]]),
        (record(a={"$ref": "#"}), {"a": {"a": {}}}, {"a": {"a": 1}}),
        (record(a=TEXT, b={"$ref": "#/properties/a", "title": "B"}), {"b": ""}, {"b": 1}),
        (record(a=TEXT, b={"$ref": "#/properties/a", "minLength": 1}), {"b": "b"}, {"b": ""}),
        ({**record(a=TEXT), "anyOf": [{"required": ["a"]}]}, {"a": ""}, {}),
        (
            {
                "$schema": DRAFT_7,
                "items": {"$ref": "#/definitions/a%20b", "type": "integer"},
                "definitions": {"a b": TEXT},
            },
            [""],
            [1],
        ),
        (
            {
                "prefixItems": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b/$defs/a"}],
                "$defs": {"a": TEXT, "b": {"$defs": {"a": False}}},
            },
            [""],
            ["", ""],
        ),
        ({"$dynamicAnchor": "a", "type": "array", "items": {"$dynamicRef": "#a"}}, [[]], [1]),
    ],
)
async def test_the_parameters_suit_providers_and_mean_what_the_schema_means(kind, good, bad):
    form = answer_format(kind)
    parameters = form.tool["parameters"]
    assert_providers_take(parameters)
    if isinstance(kind, dict):
        assert form.schema == kind  # A task's fingerprint covers this schema.
    if [*parameters["properties"]] == ["value"]:
        good, bad = {"value": good}, {"value": bad}
    await form.structure(form.unpack(good))
    await answer_format(parameters).structure(good)
    with pytest.raises(InvalidAnswerError):
        await form.structure(form.unpack(bad))
    with pytest.raises(InvalidAnswerError):
        await answer_format(parameters).structure(bad)


@pytest.mark.parametrize("answer", [DUE, {**DUE, "value": 3}, {"value": 3}])
def test_fields_may_come_with_or_without_their_wrapper(answer):
    form = answer_format(INVOICE)
    assert form.unpack({"value": answer}) == form.unpack(answer) == answer


def test_what_stands_beside_a_wrapper_is_no_answer():
    form = answer_format(record(**{"Due date": TEXT}))
    assert form.unpack({"value": DUE, "note": "done"}) == DUE


async def measure(größe: int, tree: Node) -> str:
    return f"{größe} {tree}"


async def test_real_pi_sends_such_schemas_and_the_user_gets_their_own_names(pi, kind, monkeypatch):
    sent = {}
    approved = []
    read_request = _anthropic.read_request

    def note_tools(body):
        request = read_request(body)
        sent[request.prompt] = json.loads(body)["tools"][0]["input_schema"]
        return request

    async def approve(request):
        approved.append(request.arguments)
        return True

    monkeypatch.setattr(_anthropic, "read_request", note_tools)
    arguments = {"größe": 2, "tree": {"children": []}}
    script = {
        "invoice": [submit(value={}), submit(value={"Due date": "soon"}), submit(value=DUE)],
        "bare": submit(**DUE),
        "trees": submit(value=[{"children": []}]),
        "tool": relay(Call("measure", {"value": arguments})),
    }
    async with open_scripted_model(by_prompt(script), api="anthropic-messages") as model:
        async with open_supervisor(runner=kind(pi.command, env=model.env)) as supervisor:
            children = [
                supervisor.spawn(Task("invoice", tools=[], output_type=INVOICE)),
                supervisor.spawn(Task("bare", tools=[], output_type=INVOICE)),
                supervisor.spawn(Task("trees", tools=[], output_type=list[Node])),
                supervisor.spawn(Task("tool", tools=[measure], approve=approve)),
            ]
    values = [child.result.value for child in children]
    assert (values, approved) == ([DUE, DUE, [Node([])], "2 Node(children=[])"], [arguments])
    for prompt in script:
        assert_providers_take(sent[prompt])
    assert sent["invoice"]["properties"] == {"value": INVOICE}
    last = [request for request in model.requests if request.prompt == "invoice"][-1]
    assert "Due date" in last.tool_results[0]
    assert '["Due date"]' in last.user_messages[-1]
