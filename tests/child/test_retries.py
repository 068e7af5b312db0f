import logging
from itertools import pairwise

import pytest
import trio

from nursery_agents import Persistent, Retries, Task, Timeouts, open_supervisor
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import HttpError, Reply, ScriptedRunner
from tests.pi.set_up import set_models
from tests.support import HANG, collect, recall, run_one, states, until_state


def in_turn(*steps):
    """Return a runner whose model gives these replies in turn, and the times of the requests."""

    def script(request):
        times.append(trio.current_time())
        step = steps[min(len(times), len(steps)) - 1]
        return step(request) if callable(step) else step

    times = []
    return ScriptedRunner(script), times


async def test_timeouts_are_per_attempt_and_the_result_lists_each(autojump_clock):
    runner, _ = in_turn("", HANG, Reply("done", delay=9))
    retries = Retries(2, on=["empty_answer", "run_timeout"])
    async with open_supervisor(runner=runner, retries=retries, timeouts=Timeouts(run=10)) as sup:
        child = sup.spawn("a")
        seen = [e.state for e in await collect(child.events()) if e.type == "state_changed"]
    result = child.result
    assert [a.stop_reason for a in result.attempts] == ["empty_answer", "run_timeout", "finished"]
    assert (result.value, result.usage.turns, len(result.messages)) == ("done", 2, 2)
    assert sum((a.usage for a in result.attempts[1:]), result.attempts[0].usage) == result.usage
    assert (seen, seen.count("queued")) == (states(result), 3)


async def test_the_wait_doubles_with_jitter_and_leaves_the_slot_free(autojump_clock):
    runner, times = in_turn(HttpError(400))
    async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
        child = supervisor.spawn(Task("a", retries=Retries(4, delay=10, max_delay=40)))
        assert len((await supervisor.run("not retried")).attempts) == 1
    assert times[:2] == [0, 0]
    waits = [later - earlier for earlier, later in pairwise(times[1:])]
    assert all(most / 2 <= wait < most for wait, most in zip(waits, (10, 20, 40, 40), strict=True))
    assert child.result.stop_reason == "model_error"


async def test_a_rejected_key_is_retried_only_on_another_model(autojump_clock):
    models = []
    runner, _ = in_turn(lambda request: models.append(request.model) or HttpError(401))
    retries = Retries(5, fallback_models=["p/second", "p/third"])
    result = await run_one(runner, Task("a", model="p/first", retries=retries))
    assert (models, result.task.model) == (["first", "second", "third"], "p/first")


@pytest.mark.parametrize("at", [0.5, 10], ids=["in teardown", "in the wait"])
async def test_a_cancelled_retry_is_cancelled_and_not_failed(at, autojump_clock):
    runner = ScriptedRunner({"a": HttpError(400)}, stop_delay=1)
    async with open_supervisor(runner=runner, retries=Retries(delay=60)) as supervisor:
        child = supervisor.spawn("a")
        await trio.sleep(at)
        child.cancel("me")
    assert (child.result.cancelled_by, trio.current_time()) == ("me", max(at, 1))
    assert [attempt.stop_reason for attempt in child.result.attempts] == ["model_error"]


async def test_a_retry_keeps_its_turn_on_a_session_and_can_be_steered(autojump_clock):
    runner, _ = in_turn(HttpError(400), recall)
    async with open_supervisor(runner=runner, retries=Retries()) as supervisor:
        first, second = (supervisor.spawn(Task(p, context=Persistent("s"))) for p in "ab")
        await until_state(first, "settling")
        await first.steer("hint")
    assert second.result.value == "a|a|hint|b"


async def test_a_rate_limit_holds_back_the_others(autojump_clock):
    """The provider serves ten at once. Without a throttle nearly all would be refused."""
    busy_until, refused = [], []

    def provider(request):
        busy_until[:] = [end for end in busy_until if end > trio.current_time()]
        if len(busy_until) >= 10:
            refused.append(request.prompt)
            return HttpError(429)
        busy_until.append(trio.current_time() + 5)
        return Reply("ok", delay=5)

    runner = ScriptedRunner(provider)
    async with open_supervisor(runner=runner, max_concurrency=200, retries=Retries(3)) as sup:
        children = []
        for number in range(200):
            children.append(sup.spawn(str(number)))
            await trio.sleep(0.05)
    assert {child.state for child in children} == {"completed"}
    assert len(refused) < 100
    assert trio.current_time() < 250  # The provider alone needs 100.


async def test_a_long_child_does_not_keep_the_others_out_for_good(autojump_clock):
    runner = ScriptedRunner({"long": [HttpError(429), HANG], "short": "ok"})
    async with open_supervisor(runner=runner) as supervisor, supervisor.spawn("long"):
        await trio.sleep(3)  # Its retry is under way, and is all that the throttle allows.
        assert (await supervisor.run("short")).value == "ok"
        assert trio.current_time() == 8


async def test_on_real_pi_a_retry_falls_back_and_can_stop_a_map(pi):
    def script(request):
        if request.prompt == "bad":
            return HttpError(400)
        return "ok" if request.model == "spare" else HttpError(429)

    retries = Retries(1, delay=0, fallback_models=["scripted/spare"])
    tasks = [Task(prompt, retries=retries) for prompt in ("limited", "bad", "never")]
    no_retries_in_pi = {"retry": {"enabled": False}}
    async with pi.open(script, kind=SdkRunner, settings=no_retries_in_pi) as (supervisor, model):
        set_models(model, "scripted-1", "spare")
        async with supervisor.map(tasks, limit=1, max_failures=1) as results:
            limited, bad = [result async for result in results]
    assert [(request.prompt, request.model) for request in model.requests] == [
        ("limited", "scripted-1"),
        ("limited", "spare"),
        ("bad", "scripted-1"),
        ("bad", "spare"),
    ]
    assert (limited.value, limited.model, len(limited.attempts)) == ("ok", "scripted/spare", 2)
    assert (bad.stop_reason, results.stopped.reason) == ("model_error", "max_failures")


async def test_logs_have_no_text_until_that_is_asked_for(caplog, autojump_clock):
    runner, task = ScriptedRunner({"secret": HttpError(429, "secret")}), Task("secret")
    with caplog.at_level(logging.DEBUG):
        result = await run_one(runner, task)
        assert f"child {result.id}: model_error" in caplog.text
        assert "rate limit, next try at" in caplog.text
        assert "secret" not in caplog.text
    with caplog.at_level(logging.DEBUG, "nursery_agents.text"):
        await run_one(runner, task)
    assert caplog.text.count("secret") == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"times": -1},
        {"on": "model_error"},
        {"on": ["cancelled"]},
        {"fallback_models": "a"},
        {"times": 0, "fallback_models": ["a"]},
    ],
)
def test_bad_retries_raise(fields):
    with pytest.raises((TypeError, ValueError), match=r"retrie|list"):
        Retries(**fields)
