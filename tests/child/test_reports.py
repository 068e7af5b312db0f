"""Whatever a runner reports, and wherever it hangs, its child gets a result."""

import math
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from nursery_agents import StopReason, Task, Timeouts, Usage, events, open_supervisor
from nursery_agents._supervisor import scope_tree
from nursery_agents.runners import (
    Accepted,
    Agent,
    ChildRunner,
    Exited,
    Failed,
    Reaped,
    Settled,
    Spawned,
)
from tests.support import run_one


class Reporter(ChildRunner, Agent):
    """A runner whose agent makes some reports on entry, and others when it is prompted."""

    name = "reporter"

    def __init__(self, *reports, on_entry=(), start_seconds=0):
        self.reports, self.on_entry, self.start_seconds = reports, on_entry, start_seconds

    @asynccontextmanager
    async def open(self, launch):
        self.launch = launch
        for report in self.on_entry:
            launch.report(report)
        yield self

    async def start(self):
        await trio.sleep(self.start_seconds)

    def prompt(self, text):
        for report in self.reports:
            self.launch.report(report)

    async def steer(self, text):
        return False

    follow_up = steer

    async def abort(self):
        pass


def message(text, **fields):
    return events.MessageEnded(child_id="c", role="assistant", text=text, message={}, **fields)


@pytest.mark.parametrize("reason", StopReason)
def test_a_report_takes_only_the_stop_reasons_that_an_agent_can_have(reason):
    for report, states in {Settled: ("completed", "failed"), Failed: ("failed",)}.items():
        if reason.state in states:
            assert report(reason.value, "why").stop_reason is reason
        else:
            with pytest.raises(ValueError, match=f"{report.__name__} takes a stop reason whose"):
                report(reason, "why")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Exited(1, b"bytes"), "Exited.stderr must be str, not bytes"),
        (lambda: Failed(StopReason.SPAWN_ERROR, OSError()), "Failed.error must be str"),
        (lambda: Spawned("12"), "Spawned.pid must be int"),
        (lambda: Reaped(1, ["12"]), "cannot be interpreted as an integer"),
        (lambda: message(None), "MessageEnded.text must be str, not NoneType"),
        (lambda: message("", model=3), "MessageEnded.model must be str or None"),
        (lambda: attrs.evolve(message(""), message=None), "MessageEnded.message must be dict"),
        (lambda: events.TextDelta(child_id="c", text=b""), "TextDelta.text must be str"),
    ],
)
def test_a_report_refuses_what_no_store_could_read_back(build, words):
    with pytest.raises(TypeError, match=words):
        build()


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ("junk", "a str is neither a report nor an event"),
        (message("", usage=Usage(cost=math.nan)), "usage must be finite"),
        (message("", usage=Usage(input_tokens=-1)), "not negative"),
    ],
)
async def test_nonsense_is_the_runners_error_and_is_not_counted(report, words):
    with pytest.raises((TypeError, ValueError), match=words):
        async with open_supervisor(runner=Reporter(report)) as supervisor:
            child = supervisor.spawn("task")
    assert (child.result.stop_reason, supervisor.usage) == ("runner_error", Usage())


async def test_a_failure_always_has_an_error():
    assert "gave no reason" in (await run_one(Reporter(Settled(StopReason.MODEL_ERROR)))).error


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": []},
        {"env": {"TOKEN": None}},
        {"model": "a/b"},
        {"thinking": "low"},
        {"system_prompt": "Be brief"},
        {"isolated": True},
    ],
    ids=lambda fields: next(iter(fields)),
)
async def test_a_runner_that_declares_what_it_honours_gets_no_field_that_it_would_ignore(fields):
    class Declaring(Reporter):
        honours = ()

    reports, task = (message("done"), Settled(StopReason.FINISHED)), Task("task", **fields)
    refused = await run_one(Declaring(*reports), task)
    assert refused.error == f"the runner 'reporter' takes no {next(iter(fields))}"
    assert (await run_one(Declaring(*reports))).value == "done"
    assert (await run_one(Reporter(*reports), task)).value == "done"


async def test_honours_is_no_single_name():
    class Mistaken(Reporter):
        honours = "callbacks"

    with pytest.raises(TypeError, match="a collection of names"):
        await run_one(Mistaken())


async def test_a_runner_that_settles_before_the_start_has_failed():
    result = await run_one(Reporter(on_entry=[Settled(StopReason.FINISHED)]))
    assert (result.stop_reason, "before the agent" in result.error) == ("runner_error", True)


async def test_a_child_gets_a_stored_result_although_none_can_be_built(monkeypatch):
    monkeypatch.setattr(scope_tree, "build_result", lambda child, cause: 1 / 0)
    runner = Reporter(Accepted(), message("done"), Settled(StopReason.FINISHED))
    with pytest.raises(ZeroDivisionError):
        async with open_supervisor(runner=runner, store="store.db") as supervisor:
            child = supervisor.spawn("task")
    assert (child.result.stop_reason, child.result.stored) == ("runner_error", True)


@pytest.mark.parametrize("reports", [(), (Failed(StopReason.SPAWN_ERROR, "no agent"),)])
async def test_the_start_timeout_covers_a_start_that_hangs(autojump_clock, reports):
    class Hangs(Reporter):
        async def start(self):
            self.prompt("")
            await trio.sleep_forever()

    result = await run_one(Hangs(*reports), Task("task", timeouts=Timeouts(start=5)))
    expected = ("spawn_error", 0) if reports else ("start_timeout", 5)
    assert (result.stop_reason, trio.current_time()) == expected


async def test_a_slow_start_within_the_timeout_completes(autojump_clock):
    runner = Reporter(message("done"), Settled(StopReason.FINISHED), start_seconds=4.9)
    assert (await run_one(runner, Task("task", timeouts=Timeouts(start=5)))).value == "done"


async def test_a_report_after_the_attempts_end_changes_nothing():
    runner = Reporter(message("done"), Settled(StopReason.FINISHED))
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await child.wait()
        runner.launch.report(message("late"))
    assert (child.preview, child.last_event_type) == ("done", "state_changed")


async def test_any_runners_rate_limit_holds_back_the_next_start(autojump_clock):
    refusal = message("", outcome="error", error="429: too many requests")
    runner = Reporter(refusal, Settled(StopReason.MODEL_ERROR, refusal.error))
    async with open_supervisor(runner=runner) as supervisor:
        await supervisor.run("first")
        assert trio.current_time() == 0
        await supervisor.run("second")
    assert trio.current_time() >= 1


async def test_no_child_starts_if_the_runner_cannot_say_whether_it_refuses():
    class Broken(Reporter):
        def explain_refusal(self, task):
            raise LookupError("a slip")

    async with open_supervisor(runner=Broken()) as supervisor:
        with pytest.raises(LookupError):
            supervisor.spawn("task")
        assert supervisor.children == ()
