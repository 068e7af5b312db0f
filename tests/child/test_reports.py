"""Whatever a runner reports, and wherever it hangs, its child gets a result."""

from contextlib import asynccontextmanager

import pytest
import trio

from nursery_agents import StopReason, Task, Timeouts, events, open_supervisor
from nursery_agents.runners import Accepted, Agent, ChildRunner, Exited, Failed, Settled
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


def test_a_report_refuses_what_no_result_could_hold():
    with pytest.raises(TypeError, match="stderr"):
        Exited(1, b"bytes")
    with pytest.raises(TypeError, match="error"):
        Failed(StopReason.SPAWN_ERROR, OSError("no text"))


async def test_a_runner_that_settles_before_the_start_has_failed():
    result = await run_one(Reporter(on_entry=[Settled(StopReason.FINISHED)]))
    assert (result.stop_reason, "before the agent" in result.error) == ("runner_error", True)


async def test_a_child_gets_a_result_although_its_output_is_no_text():
    runner = Reporter(Accepted(), message(["no text"]), Settled(StopReason.FINISHED))
    children = []

    async def run():
        async with open_supervisor(runner=runner, store="store.db") as supervisor:
            children.append(supervisor.spawn("task"))
            await children[0].wait()

    with pytest.raises((TypeError, AttributeError)):
        await run()
    assert (children[0].result.stop_reason, children[0].result.stored) == ("runner_error", True)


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
