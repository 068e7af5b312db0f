"""Costs that real Pi learns of in unusual ways."""

import json

import pytest

from nursery_agents import Budget, Task, events
from nursery_agents.testing import Reply, _openai
from tests.pi.set_up import edit_json, write
from tests.support import bash, collect, open_fifo, until


def keep_cache_for_11_seconds(content):
    """Pi refreshes a cache 10 seconds before the cache expires."""
    content["providers"]["scripted"]["models"][0]["promptCache"] = {"short": 11}


def wait_for_gate(request):
    if request.max_output_tokens == 1:
        return Reply("w", input_tokens=10_000, output_tokens=1)
    calls = [] if request.turn else [bash("read line < gate")]
    return Reply("done", calls=calls, input_tokens=100_000, output_tokens=0)


async def test_a_call_that_warms_the_cache_is_counted(pi, kind):
    async with open_fifo("gate") as gate, pi.open(wait_for_gate, kind=kind) as (supervisor, model):
        edit_json(model.agent_dir / "models.json", keep_cache_for_11_seconds)
        child = supervisor.spawn("task")
        stream = child.events()
        await until(child, events.Spent)
        await gate.send_all(b"\n")
        spent = [event for event in await collect(stream) if isinstance(event, events.Spent)]
    assert {(event.purpose, event.usage.input_tokens) for event in spent} == {
        ("cache_warm", 10_000)
    }
    usage = child.result.usage
    assert (child.result.value, usage.turns) == ("done", 2 + len(spent))
    assert usage.cost == supervisor.usage.cost == pytest.approx(0.2 + 0.010005 * len(spent))


async def test_warming_the_cache_uses_up_a_budget(pi, kind):
    async with open_fifo("gate") as gate, pi.open(wait_for_gate, kind=kind) as (supervisor, model):
        edit_json(model.agent_dir / "models.json", keep_cache_for_11_seconds)
        child = supervisor.spawn(Task("task", budget=Budget(cost=0.105)))
        await until(child, events.Spent)
        await gate.send_all(b"\n")
        result = await child.wait()
    assert (result.stop_reason, len(model.requests)) == ("budget_exceeded", 2)
    assert result.usage.cost == pytest.approx(0.110005)


async def test_openrouters_own_choice_of_model_runs_under_a_budget_of_cost(pi, kind, monkeypatch):
    closing_chunks = _openai.closing_chunks
    costs = {"paid": 0.25, "free": 0, "dear": 2}

    def with_bill(reply, turn):
        bill = {"cost": costs[reply.text], "is_byok": False} if reply.text in costs else {}
        opening = '"usage": {' + "".join(f'"{k}": {json.dumps(v)}, ' for k, v in bill.items())
        return closing_chunks(reply, turn).replace(b'"usage": {', opening.encode())

    monkeypatch.setattr(_openai, "closing_chunks", with_bill)
    script = {"paid": "paid", "free": "free", "dear": Reply("dear", calls=[bash(":")]), "mute": "?"}
    async with pi.open(script, kind=kind) as (supervisor, model):
        endpoint = {"baseUrl": model.base_url, "apiKey": model.api_key}
        write(model.agent_dir / "models.json", {"providers": {"openrouter": endpoint}})
        tasks = [Task(each, model="openrouter/auto", budget=Budget(cost=1)) for each in script]
        children = [*map(supervisor.spawn, tasks)]
    assert [(child.result.stop_reason, child.result.usage.cost) for child in children] == [
        ("finished", 0.25),
        ("finished", 0),
        ("budget_exceeded", 2),
        ("no_price", 0),
    ]
