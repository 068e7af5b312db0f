"""Waiting out a provider's trouble, on the mock clock."""

import itertools
from collections import Counter

import pytest
import trio

from nursery_agents import Budget, Retries, State, Task, Timeouts, open_supervisor
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.support import collect, subagent

HOUR = 3600


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    """Do blocking work at once, since the mock clock would run ahead while a thread works."""

    async def run_sync(function, *arguments, **options):
        await trio.lowlevel.checkpoint()
        return function(*arguments)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)


def usage_limit(seconds):
    return HttpError(
        429, "You have hit your usage limit", headers={"Retry-After": f"{seconds:.0f}"}
    )


def rate_limit(seconds):
    return HttpError(429, "Too many requests", headers={"Retry-After": f"{seconds:.0f}"})


def outage(seconds):
    return HttpError(503, "Service unavailable")


class Provider:
    """A script of one tool call and an answer, which refuses calls from `start` until `end`.

    The model "b/well" is another provider's, and is always served.
    """

    def __init__(self, refusal, start, end):
        self.refusal, self.start, self.end = refusal, start, end
        self.refused_at, self.served_at = [], []
        self.tool_calls = Counter()

    def __call__(self, request):
        now = trio.current_time()
        if request.model != "well":
            if self.start <= now < self.end:
                self.refused_at.append(now)
                return self.refusal(self.end - now + 0.5)
            self.served_at.append(now)
        if request.turn:
            return Reply("done", delay=1)
        self.tool_calls[request.prompt] += 1
        return Call("bash", seconds=10)


def supervising(script, **options):
    return open_supervisor(runner=ScriptedRunner(script), **options)


async def run_all(supervisor, tasks, **options):
    async with supervisor.map(tasks, **options) as stream:
        results = [result async for result in stream]
    return results, stream.stopped


def rows(count, **fields):
    return [Task(f"row {number}", **fields) for number in range(count)]


async def test_eight_hours_use_no_attempt_and_no_timeout_and_repeat_no_tool(autojump_clock):
    provider = Provider(usage_limit, 5, 8 * HOUR - 60)
    timeouts = Timeouts(start=20, idle=20, run=30)
    async with supervising(provider, provider_wait=8 * HOUR, timeouts=timeouts) as supervisor:
        results, stopped = await run_all(supervisor, rows(40))
    assert stopped is None
    assert {(each.state, len(each.attempts), each.usage.turns) for each in results} == {
        (State.COMPLETED, 1, 2)
    }
    assert list(provider.tool_calls.values()) == [1] * 40
    assert set(provider.refused_at) == {10}  # These calls were under way together.
    assert 8 * HOUR - 60 < trio.current_time() < 8 * HOUR + 60


@pytest.mark.parametrize("hours", [0.5, pytest.param(8, marks=pytest.mark.extended)])
async def test_one_probe_asks_for_all_during_an_outage(hours, autojump_clock):
    provider = Provider(outage, 5, hours * HOUR - 100)
    async with supervising(provider, provider_wait=8 * HOUR, max_concurrency=20) as supervisor:
        results, _ = await run_all(supervisor, rows(20))
    assert {each.state for each in results} == {State.COMPLETED}
    probes = [at for at in provider.refused_at if at > 300]
    assert 59.9 < min(b - a for a, b in itertools.pairwise(probes)) < 120


@pytest.mark.parametrize("provider_wait", [0, 900])
async def test_nobody_asks_before_the_time_that_the_provider_names(provider_wait, autojump_clock):
    provider = Provider(rate_limit, 5, 30)
    async with supervising(provider, provider_wait=provider_wait) as supervisor:
        results, _ = await run_all(supervisor, rows(20))
    assert [each.state for each in results] == [State.COMPLETED] * 20
    assert set(provider.refused_at) == {10}
    followers = [at for at in provider.served_at if at >= 30][:8]
    assert len(set(followers)) > 4  # They come with jitter, and not in step.


async def test_a_rate_limit_slows_children_that_are_at_work(autojump_clock):
    """Many wait for their turn longer than the allowed wait, and none fails for that."""
    calls = []

    def script(request):
        """Serve four calls at a time, each of which takes ten seconds."""
        now = trio.current_time()
        if sum(now < at + 10 for at in calls) >= 4:
            refused.append(now)
            return HttpError(429, "Too many concurrent requests")
        calls.append(now)
        return Reply("ok", calls=[Call("bash")] if request.turn < 9 else [], delay=10)

    refused = []
    async with supervising(script, provider_wait=120, max_concurrency=32) as supervisor:
        results, _ = await run_all(supervisor, rows(32))
    assert {each.state for each in results} == {State.COMPLETED}
    assert len(refused) < len(calls)
    assert trio.current_time() < 2 * len(calls) * 10 / 4


@pytest.mark.parametrize("as_input", [list, iter])
@pytest.mark.parametrize("refusal", [usage_limit, outage])
async def test_tasks_on_another_provider_go_on_within_the_limit_of_the_map(
    as_input, refusal, autojump_clock
):
    provider = Provider(refusal, 5, HOUR)
    tasks = [Task(f"{n}", model="b/well" if n % 2 else "a/ill") for n in range(200)]
    ended_at = {}
    most_at_work = 0
    async with (
        supervising(provider, provider_wait=2 * HOUR) as supervisor,
        supervisor.map(as_input(tasks), limit=4) as results,
    ):
        async for result in results:
            ended_at[result.check().task.prompt] = trio.current_time()
            at_work = [each for each in supervisor.children if each.state is State.RUNNING]
            most_at_work = max(most_at_work, len(at_work))
            assert len(supervisor.children) <= 8
    assert max(ended_at[task.prompt] for task in tasks[1::2]) < 500
    assert (len(ended_at), most_at_work <= 4) == (200, True)


async def test_a_waiting_map_reads_a_bounded_part_of_a_lazy_input_and_answers_all_it_has_read(
    autojump_clock,
):
    numbers = itertools.count()
    provider = Provider(usage_limit, 0, HOUR)
    async with (
        supervising(provider, provider_wait=2 * HOUR) as supervisor,
        supervisor.map(f"row {n}" for n in numbers) as stream,
    ):
        await trio.sleep(600)
        supervisor.shutdown()
        results = [result async for result in stream]
    assert 1000 < len(results) == next(numbers) < 1020
    assert ({each.state for each in results}, stream.stopped.reason) == ({"cancelled"}, "shutdown")


@pytest.mark.parametrize(
    ("refusal", "provider_wait", "kind", "ends_by"),
    [
        (usage_limit, 0, "usage_limit", 20),
        (usage_limit, 900, "usage_limit", 20),
        (outage, 900, "outage", 950),
    ],
)
async def test_trouble_that_outlasts_the_wait_stops_the_map(
    refusal, provider_wait, kind, ends_by, autojump_clock
):
    provider = Provider(refusal, 5, 5 * HOUR)
    async with supervising(provider, provider_wait=provider_wait) as supervisor:
        results, stopped = await run_all(supervisor, rows(200))
    assert (stopped.reason, trio.current_time() < ends_by) == ("provider_wait", True)
    assert kind.replace("_", " ") in stopped.message
    assert len(results) <= 16
    assert {each.provider_error.kind for each in results if each.usage.turns} == {kind}


async def test_an_agent_that_is_held_keeps_to_the_allowed_wait_and_says_why_it_waits(
    autojump_clock,
):
    async with supervising(Provider(outage, 0, HOUR), provider_wait=40) as supervisor:
        children = [supervisor.spawn(task) for task in rows(4)]
        stream = supervisor.events()
    assert {child.result.provider_error.kind for child in children} == {"outage"}
    assert trio.current_time() <= 40
    [note] = [event.text for event in await collect(stream) if event.type == "diagnostic"]
    assert note.startswith("waiting up to 40 s for scripted, after this error: 503")


async def test_the_allowed_wait_counts_anew_after_each_reply(autojump_clock):
    def script(request):
        if trio.current_time() < (request.turn + 1) * 600:
            return rate_limit(600)
        return Call("bash") if request.turn < 3 else "done"

    async with supervising(script, provider_wait=900) as supervisor:
        assert (await supervisor.run("task")).output == "done"


async def test_a_waiting_child_says_for_what_and_can_be_cancelled(autojump_clock):
    async with supervising(Provider(usage_limit, 5, HOUR), provider_wait=2 * HOUR) as supervisor:
        child = supervisor.spawn("task")
        await trio.sleep(60)
        assert child.state is State.QUEUED
        assert child.status.startswith("waiting for scripted: usage limit, until ")
        child.cancel()
    assert (child.result.state, child.result.provider_error.kind) == ("cancelled", "usage_limit")
    assert trio.current_time() == 60


async def test_a_parent_does_not_time_out_while_its_subagent_waits(autojump_clock):
    def script(request):
        if request.prompt == "parent":
            return request.tool_results[-1] if request.turn else subagent("helper")
        return usage_limit(HOUR) if trio.current_time() < HOUR else "helped"

    async with supervising(script, provider_wait=2 * HOUR, max_concurrency=1) as supervisor:
        result = await supervisor.run(Task("parent", delegate=True, timeouts=Timeouts(run=60)))
    assert "helped" in result.value


async def test_a_task_that_alone_is_refused_ends_and_blocks_no_other(autojump_clock):
    def script(request):
        return (
            HttpError(500, "Internal error") if request.prompt == "row 3" else Reply("ok", delay=15)
        )

    async with supervising(script, provider_wait=8 * HOUR, max_concurrency=4) as supervisor:
        results, stopped = await run_all(supervisor, rows(300))
    assert [each.task.prompt for each in results if each.state != "completed"] == ["row 3"]
    assert (stopped, len(results)) == (None, 300)
    assert trio.current_time() < 0.6 * HOUR  # The work alone takes 19 minutes.


async def test_a_fallback_model_takes_over_without_a_wait(autojump_clock):
    provider = Provider(usage_limit, 5, HOUR)
    retries = Retries(1, fallback_models=["b/well"])
    async with supervising(provider, provider_wait=2 * HOUR, retries=retries) as supervisor:
        results, stopped = await run_all(supervisor, rows(40))
    assert (stopped, {each.state for each in results}) == (None, {"completed"})
    assert (list(provider.tool_calls.values()), trio.current_time() < 100) == ([1] * 40, True)


async def test_a_budget_is_passed_only_by_the_calls_under_way(autojump_clock):
    def script(request):
        calls.append(request)
        return Reply("more", calls=[Call("bash")], delay=1)

    calls = []
    async with supervising(script, budget=Budget(turns=20), max_concurrency=4) as supervisor:
        await run_all(supervisor, rows(10))
    assert 20 <= len(calls) < 20 + 4
