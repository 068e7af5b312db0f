"""Python tools, approvals and dialogs, as far as they are the same on every runner."""

import datetime
import enum
import json
import math
import pickle
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import attrs
import cattrs
import pytest
import trio

from nursery_agents import (
    Persistent,
    Result,
    Task,
    Timeouts,
    ToolRequest,
    events,
    open_supervisor,
)
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.support import Review, bash, relay, remarks, run_one, submit, until


class Priority(enum.Enum):
    LOW = "low"
    HIGH = "high"


@attrs.frozen
class Ticket:
    number: int
    due: datetime.date
    priority: Priority = Priority.LOW


async def file_ticket(ticket: Ticket, labels: list[str], urgent: bool = False) -> Ticket:
    """File a ticket.

    Args:
        labels: Words to find it by.
    """
    assert isinstance(ticket.due, datetime.date)
    return attrs.evolve(ticket, priority=Priority.HIGH) if urgent else ticket


async def outcome_of(function, **arguments):
    task = Task("task", tools=[function])
    return (await run_one(ScriptedRunner(relay(Call(task.tools[0], arguments))), task)).output


def test_the_schema_is_from_the_signature_and_the_docstring():
    [tool] = Task("task", tools=[file_ticket]).tools
    assert tool == "file_ticket"
    assert tool.declaration["description"].startswith("File a ticket.")
    schema = tool.declaration["parameters"]
    assert schema["required"] == ["ticket", "labels"]
    assert schema["properties"]["labels"] == {
        "type": "array",
        "items": {"type": "string"},
        "description": "Words to find it by.",
    }


def test_a_tool_can_be_pickled_with_or_without_its_function():
    [tool] = Task("task", tools=[file_ticket]).tools
    whole, declared = pickle.loads(pickle.dumps([tool, tool.without_code()]))
    assert (whole, whole.declaration, whole.function) == (tool, tool.declaration, file_ticket)
    assert (declared, vars(declared)) == (tool, {"declaration": tool.declaration})


async def test_arguments_are_structured_and_the_value_is_json():
    ticket = {"number": 7, "due": "2030-01-02"}
    output = await outcome_of(file_ticket, ticket=ticket, labels=[], urgent=True)
    assert json.loads(output) == {**ticket, "priority": "high"}
    assert '"low"' in await outcome_of(file_ticket, ticket=ticket, labels=[], urgent=None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"labels": []}, "ticket"),
        ({"ticket": {"number": "seven", "due": "2030-01-02"}, "labels": []}, "number"),
        ({"ticket": {"number": 7, "due": "soon"}, "labels": []}, "due"),
        ({"ticket": {"number": 7, "due": "2030-01-02"}, "labels": [], "by": "me"}, "by"),
    ],
)
async def test_bad_arguments_are_a_tool_error(arguments, words):
    output = await outcome_of(file_ticket, **arguments)
    assert output.startswith("Invalid arguments")
    assert words in output


async def test_what_goes_wrong_in_a_tool_goes_to_the_model():
    async def raises():
        raise KeyError("no such ticket")

    async def in_a_nursery():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(raises)

    async def parses():
        raise SystemExit(2)

    async def no_json():
        return object()

    async def too_much():
        return "x" * 1_000_001

    assert await outcome_of(raises) == "KeyError: 'no such ticket'"
    assert "no such ticket" in await outcome_of(in_a_nursery)
    assert await outcome_of(parses) == "SystemExit: 2"
    assert "is not JSON" in await outcome_of(no_json)
    assert "the limit is 1,000,000" in await outcome_of(too_much)


async def test_an_error_in_a_cancelled_tools_clean_up_stays_with_its_child(autojump_clock):
    async def connection():
        try:
            await trio.sleep_forever()
        finally:
            raise ConnectionError

    async def fetch():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connection)
            await trio.sleep_forever()

    result = await run_one(ScriptedRunner({"task": Call("fetch")}), Task("task", tools=[fetch]))
    assert result.stop_reason == "idle_timeout"


class Query(TypedDict):
    since: "datetime.date"
    most: "NotRequired[int]"


async def test_a_typed_dict_with_a_note_and_values_that_are_not_quite_json():
    async def search(query: Query, pages: int = 5, request: ToolRequest | None = None):
        """Search.

        Args:
            query: What to look for.
        """
        return [{query["since"].year}, Decimal("1.50"), [*query], request.name]

    fields = Task("task", tools=[search]).tools[0].declaration["parameters"]["properties"]
    assert ([*fields], fields["pages"]["description"]) == (["query", "pages"], "Default: 5.")
    assert fields["query"]["description"] == "What to look for."
    output = await outcome_of(search, query={"since": "2030-01-02", "most": None})
    assert json.loads(output) == [[2030], "1.50", ["since"], "search"]


async def test_the_model_neither_sees_nor_overrides_what_is_bound():
    class Desk:
        async def greet(self, token: str, name: str, request: ToolRequest, *, mark: str) -> str:
            return f"{token} {name} {request.cwd}{mark}"

    tool = partial(Desk().greet, "secret", mark="!")
    [declared] = Task("task", tools=[tool]).tools
    assert [*declared.declaration["parameters"]["properties"]] == ["name"]
    assert await outcome_of(tool, name="you") == f"secret you {Path.cwd()}!"
    assert (await outcome_of(tool, name="you", mark="?")).startswith("Invalid arguments")


def test_a_function_that_cannot_be_a_tool_is_refused_at_once():
    def generator():
        yield

    async def untyped(number): ...
    async def many(*numbers: int): ...
    async def read(): ...
    async def opaque(lock: trio.Lock): ...

    for tools, words in [
        ([generator], "cannot be a generator"),
        ([lambda: 1], "a lambda cannot be a tool"),
        ([untyped], "annotation for 'number'"),
        ([many], "names each argument"),
        ([read], "built-in tool"),
        ([opaque], "arguments of opaque"),
        ([file_ticket, "file_ticket"], "two tools"),
        (file_ticket, "must be a list"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            Task("task", tools=tools)
    with pytest.raises(TypeError, match="approve must be a function"):
        Task("task", approve=True)


async def test_a_result_has_only_the_names_of_functions():
    async def approve(secret, request): ...

    task = Task("task", tools=["read", file_ticket], approve=partial(approve, "hunter2"))
    assert attrs.evolve(task, prompt="other").tools[1].function is file_ticket
    result = await run_one(ScriptedRunner({"task": "done"}), task)
    assert [*map(type, result.task.tools)] == [str, str]
    assert result.task.approve.endswith("approve")
    text = json.dumps(cattrs.unstructure(result))
    assert "hunter2" not in text
    assert cattrs.structure(json.loads(text), Result) == result


async def test_calls_of_one_message_run_side_by_side(autojump_clock):
    async def nap(seconds: int) -> int:
        await trio.sleep(seconds)
        return seconds

    calls = [Call("nap", {"seconds": seconds}) for seconds in (30, 20, 10)]

    def script(request):
        return " ".join(request.tool_results) or Reply(calls=calls)

    result = await run_one(ScriptedRunner(script), Task("task", tools=[nap]))
    assert (result.output, trio.current_time()) == ("30 20 10", 30)


async def test_a_tool_that_hangs_times_out_and_its_clean_up_is_waited_for(autojump_clock):
    async def stuck():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(7)

    task = Task("task", tools=[stuck], timeouts=Timeouts(idle=10, tool=50))
    result = await run_one(ScriptedRunner({"task": Call("stuck")}), task)
    assert (result.stop_reason, trio.current_time()) == ("idle_timeout", 57)
    assert "stuck" in result.error


@pytest.mark.parametrize(
    ("verdict", "told", "is_a_fault"),
    [
        (True, "ran", False),
        (False, "Denied.", False),
        ("not today", "Denied: not today", False),
        ("", "Denied.", False),
        (None, "Denied: the approval could not be obtained.", True),
        (1, "Denied: the approval could not be obtained.", True),
        (OSError("the pager is down"), "Denied: the approval could not be obtained.", True),
    ],
)
async def test_only_true_allows(verdict, told, is_a_fault):
    async def approve(request):
        assert (request.name, request.arguments) == ("bash", {"command": "ls"})
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    runner = ScriptedRunner(relay(Call("bash", {"command": "ls"}, output="ran")))
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(Task("task", approve=approve))
        assert len(await remarks(child)) == (1 if is_a_fault else 0)
    assert child.result.output == told


async def test_the_answer_needs_no_approval():
    async def deny(request):
        return False

    task = Task("task", approve=deny, output_type=Review)
    result = await run_one(ScriptedRunner({"task": submit(score=3)}), task)
    assert result.answer == Review(3)


@pytest.mark.parametrize(
    ("run", "stop_reason", "seconds"),
    [(math.inf, "idle_timeout", 1010), (500, "run_timeout", 500)],
)
async def test_waiting_for_a_person_is_not_idleness(autojump_clock, run, stop_reason, seconds):
    async def ponder(request):
        await trio.sleep(1000)
        return True

    runner = ScriptedRunner({"task": [bash("ls"), Reply(end="hang")]})
    async with open_supervisor(runner=runner, timeouts=Timeouts(idle=10, run=run)) as supervisor:
        child = supervisor.spawn(Task("task", approve=ponder))
        await until(child, events.Activity)
        assert child.status == "waiting for approval"
    assert (child.result.stop_reason, trio.current_time()) == (stop_reason, seconds)


async def test_a_detached_task_takes_no_function():
    task = Task("task", tools=[file_ticket], context=Persistent("s"), on_shutdown="detach")
    async with open_supervisor(runner=SubprocessRunner(), store="db") as supervisor:
        with pytest.raises(ValueError, match="no Python tool"):
            supervisor.spawn(task)
