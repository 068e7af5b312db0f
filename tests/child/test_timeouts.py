"""Timeout arithmetic, on the mock clock."""

import math

import pytest
import trio
import trio.testing

from nursery_agents import Task, Timeouts, events, open_supervisor
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.support import HANG, run_one, states, until

TICKING = Reply(["."] * 2000, delay=9)


def tools(*seconds):
    return [Reply(calls=[Call("bash", {"command": "make"}, seconds=s) for s in seconds]), "ok"]


@pytest.mark.parametrize(
    ("steps", "start_delay", "timeouts", "reason", "seconds"),
    [
        ("ok", 6, Timeouts(start=5), "start_timeout", 5),
        ("ok", 4, Timeouts(start=5, idle=1), "finished", 4),
        ("ok", 9, Timeouts(start=8, run=3), "run_timeout", 3),
        (HANG, 2, Timeouts(idle=10), "idle_timeout", 12),
        (Reply(["a", "b"], delay=9, end="hang"), 0, Timeouts(idle=10), "idle_timeout", 28),
        (TICKING, 2, Timeouts(idle=10, run=100), "run_timeout", 100),
        # The delays of 2, 4 and 8 s were announced, so they are no idleness.
        ([*[HttpError(429)] * 3, "ok"], 0, Timeouts(idle=1), "finished", 14),
        ([HttpError(429), Reply("late", delay=99)], 0, Timeouts(idle=1), "idle_timeout", 3),
        ([HttpError(429)], 0, Timeouts(run=5), "run_timeout", 5),
        (tools(50), 0, Timeouts(idle=10), "idle_timeout", 10),
        (tools(50), 0, Timeouts(idle=10, tool=60), "finished", 50),
        (tools(50), 0, Timeouts(idle=100, tool=20), "idle_timeout", 20),
        (tools(5, 50), 0, Timeouts(idle=10, tool=60), "finished", 50),
        ([tools(50)[0], HANG], 0, Timeouts(idle=10, tool=math.inf), "idle_timeout", 60),
        (tools(1e6), 0, Timeouts(idle=math.inf, run=math.inf), "finished", 1e6),
        ("ok", 1e6, None, "start_timeout", 120),
        (HANG, 0, None, "idle_timeout", 600),
        (TICKING, 0, None, "run_timeout", 7200),
    ],
)
async def test_deadlines(autojump_clock, steps, start_delay, timeouts, reason, seconds):
    runner = ScriptedRunner({"task": steps}, start_delay=start_delay)
    result = await run_one(runner, Task("task", timeouts=timeouts))
    assert result.stop_reason == reason
    assert trio.current_time() == pytest.approx(seconds)
    if reason != "finished":
        assert (result.state, result.exit_code, result.cancelled_by) == ("timed_out", 124, None)


async def test_a_task_inherits_each_timeout_that_it_does_not_set(autojump_clock):
    runner, timeouts = ScriptedRunner({"task": HANG}), Timeouts(idle=7, run=50)
    async with open_supervisor(runner=runner, timeouts=timeouts) as supervisor:
        inherits = supervisor.spawn(Task("task", timeouts=Timeouts(start=1)))
        lifts = supervisor.spawn(Task("task", timeouts=Timeouts(idle=math.inf)))
    assert (
        inherits.result.error
        == "no progress for 7 s while waiting for the rest of the model's reply"
    )
    assert lifts.result.error == "not done after 50 s"


async def test_time_in_the_queue_does_not_count(autojump_clock):
    runner = ScriptedRunner({"task": Reply("ok", delay=4)})
    timeouts = Timeouts(start=1, idle=5, run=5)
    async with open_supervisor(runner=runner, max_concurrency=1, timeouts=timeouts) as supervisor:
        children = [supervisor.spawn("task") for _ in range(5)]
    assert [child.state for child in children] == ["completed"] * 5
    assert trio.current_time() == 20


async def test_nothing_during_teardown_relabels_the_first_cause(autojump_clock):
    runner = ScriptedRunner({"task": HANG}, stop_delay=100)
    async with open_supervisor(runner=runner, timeouts=Timeouts(idle=5, run=10)) as supervisor:
        idle, cancelled = supervisor.spawn("task"), supervisor.spawn("task")
        await until(cancelled, events.TextDelta)
        cancelled.cancel("first")
        await trio.sleep(50)
        assert (idle.state, idle.status) == ("running", "stopping")
        supervisor.shutdown("late")
    assert (idle.result.stop_reason, idle.result.cancelled_by) == ("idle_timeout", None)
    assert (cancelled.result.stop_reason, cancelled.result.cancelled_by) == ("cancelled", "first")
    assert states(idle.result) == ["queued", "starting", "running", "timed_out"]


async def test_a_manual_jump_times_out_at_once(mock_clock):
    async with open_supervisor(runner=ScriptedRunner({"task": HANG})) as supervisor:
        child = supervisor.spawn("task")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(601)
        await trio.testing.wait_all_tasks_blocked()
        assert child.state == "timed_out"
