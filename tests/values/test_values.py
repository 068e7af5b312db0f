import json
import math
import pickle
import subprocess
import sys
from pathlib import Path
from typing import get_args

import attrs
import cattrs
import pytest
import trio
from cattrs.preconf.json import make_converter

from nursery_agents import (
    ChildError,
    Result,
    State,
    StopReason,
    Task,
    Timeouts,
    Transition,
    Usage,
    events,
)
from nursery_agents._values.lifecycle import MOVES, advance
from nursery_agents._values.task_record import record_task, revive_task
from nursery_agents._values.timeouts import Limits
from nursery_agents.testing import Call, HttpError, ScriptedRunner
from tests.support import run_one


def test_the_table_has_every_state_and_each_ending_has_a_reason():
    assert list(MOVES) == list(State)
    endings = {"completed", "failed", "cancelled", "timed_out", "detached", "orphaned", "unknown"}
    assert {state for state in State if state.is_terminal} == endings
    assert {reason.state for reason in StopReason} == endings


def test_a_move_outside_the_table_is_refused():
    with pytest.raises(RuntimeError, match="settling to cancelled"):
        advance((Transition(State.SETTLING, 0),), State.CANCELLED, 1)


def test_timestamps_survive_a_clock_set_back():
    assert advance((Transition(State.QUEUED, 9),), State.STARTING, 3)[-1].at == 9


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"prompt": " \n"}, ValueError, "prompt is empty"),
        ({"prompt": b"hi"}, TypeError, "must be a str"),
        ({"tools": "read,bash"}, TypeError, r"\['read', 'bash'\]"),
        ({"tools": ["read,bash"]}, ValueError, "not a tool's name"),
        ({"tools": ["mcp__*"]}, ValueError, "not a tool's name"),
        ({"tools": ["+bash"]}, ValueError, "not a tool's name"),
        ({"thinking": "lots"}, ValueError, "one of off"),
        ({"model": ""}, ValueError, "model is empty"),
        ({"env": {"A": 1}}, TypeError, "None to unset"),
        ({"env": {"A=B": "c"}}, ValueError, "without '='"),
        ({"timeouts": 30}, TypeError, "Timeouts"),
        ({"key": 7}, TypeError, "key must be a str"),
        ({"metadata": {"path": Path()}}, TypeError, "JSON data"),
        ({"metadata": {"x": math.nan}}, ValueError, "JSON data"),
    ],
)
def test_a_mistaken_task_raises_at_the_call(fields, error, words):
    with pytest.raises(error, match=words):
        Task(**{"prompt": "hi", **fields})


@pytest.mark.parametrize("seconds", [0, -1, math.nan, "5", True])
def test_a_mistaken_timeout_raises_at_the_call(seconds):
    with pytest.raises((TypeError, ValueError), match="idle timeout"):
        Timeouts(idle=seconds)


def test_delegate_takes_no_none():
    with pytest.raises(TypeError, match="delegate must be True or False"):
        Task("task", delegate=None)


async def test_a_result_round_trips_through_strict_json_without_secrets():
    task = Task(
        "task",
        env={"KEY": "hunter2", "GONE": None},
        tools=["bash"],
        timeouts=Timeouts(run=math.inf),
        key="k",
        metadata={"rows": (1, 2)},
    )
    result = await run_one(ScriptedRunner({"task": [Call("bash"), "lone \ud800"]}), task)

    text = json.dumps(cattrs.unstructure(result), allow_nan=False)
    assert cattrs.structure(json.loads(text), Result) == result
    converter = make_converter()
    assert converter.loads(converter.dumps(result), Result[str]) == result
    assert "hunter2" not in text + repr(task) + repr(result)
    assert result.task.env_names == ("KEY", "GONE")
    assert result.task.timeouts == {"start": 120, "idle": 600, "run": None, "tool": 600}
    assert result.task.cwd == str(Path.cwd())


def test_a_result_that_was_saved_without_leftovers_still_loads():
    result = trio.run(run_one, ScriptedRunner({"task": "ok"}))
    saved = cattrs.unstructure(result)
    del saved["leftovers"], saved["survivors"]
    assert cattrs.structure(saved, Result) == result


def test_every_event_round_trips_through_json():
    samples = [
        events.StateChanged(child_id="c", state=State.FAILED, stop_reason=StopReason.EARLY_EXIT),
        events.TextDelta(child_id="c", text="t"),
        events.ThinkingDelta(child_id="c", text="t"),
        events.MessageEnded(child_id="c", role="user", text="t", message={"a": [1]}),
        events.ToolStarted(child_id="c", call_id="1", name="n", arguments={"a": 1}),
        events.ToolUpdated(child_id="c", call_id="1", preview="p"),
        events.ToolEnded(child_id="c", call_id="1", preview="p", is_error=True),
        events.Retrying(child_id="c", attempt=1, delay=2, error="e"),
        events.Compacted(child_id="c", usage=Usage(cost=1)),
        events.Spent(child_id="c", usage=Usage(cost=1), purpose="cache_warm"),
        events.Checked(child_id="c", passed=False, seconds=1, preview="p"),
        events.Activity(child_id="c", name="n"),
        events.Diagnostic(child_id="c", text="t"),
        events.Missed(child_id="c", counts={"activity": 2}),
    ]
    assert {type(event) for event in samples} == set(get_args(events.Event))
    converter = make_converter()
    assert [converter.loads(converter.dumps(e), events.Event) for e in samples] == samples


async def test_check_and_value_raise_unless_the_child_completed():
    runner = ScriptedRunner({"good": "yes", "bad": HttpError(401, "no key")})
    good, bad = await run_one(runner, "good"), await run_one(runner, "bad")
    assert good.check() is good
    assert good.value == "yes"
    with pytest.raises(ChildError, match=r"failed \(model_error\): 401: no key") as caught:
        _ = bad.value
    assert pickle.loads(pickle.dumps(caught.value)).result == bad


def test_importing_the_package_loads_no_cli_or_extra():
    code = "import sys; from nursery_agents import *; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "trio" in modules
    assert not {"rich", "cyclopts", "rattler", "h11", "nursery_agents.cli"} & set(modules)


def test_a_program_on_pi_loads_no_other_agent():
    code = (
        "import sys; from nursery_agents import runners; runners.AutoRunner(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if "acp." in name] == ["nursery_agents.acp.options"]


def test_a_stored_task_with_an_example_for_a_schema_still_opens():
    record = record_task(Task("Judge"), Path.cwd(), Limits(), None, {})
    stored = attrs.evolve(record, output_schema={"risk": "str"})
    assert revive_task(stored, None).output_type == {}
