import gc
import weakref

import pytest
import trio
import trio.testing

from nursery_agents import (
    ChildFinishedError,
    ChildRunner,
    SupervisorClosedError,
    Task,
    events,
    open_supervisor,
)
from nursery_agents._child import transcript
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from nursery_agents.testing._agent import ScriptedAgent
from tests.support import HANG, collect, run_one, states, until, until_state

SCRIPT = {"quick": "ok", "slow": Reply("ok", delay=10), "hang": HANG, "bad": HttpError(400)}


@pytest.fixture
def runner():
    return ScriptedRunner(SCRIPT, stop_delay=1)


async def test_leaving_normally_waits_and_a_failure_spares_its_siblings(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        bad, slow = supervisor.spawn("bad"), supervisor.spawn("slow")
        assert supervisor.children == (bad, slow)
        assert (slow.state, slow.result, slow.pid) == ("queued", None, None)
    assert states(slow.result) == ["queued", "starting", "running", "settling", "completed"]
    assert bad.result.stop_reason == "model_error"
    assert supervisor.children == ()
    assert supervisor.usage == slow.result.usage + bad.result.usage
    with pytest.raises(SupervisorClosedError):
        supervisor.spawn("quick")


async def test_children_start_first_in_first_out_within_the_limit(runner, autojump_clock):
    async with open_supervisor(runner=runner, max_concurrency=7) as supervisor:
        stream = supervisor.events()
        ids = [supervisor.spawn("slow").id for _ in range(70)]
    changes = [event for event in await collect(stream) if event.type == "state_changed"]
    assert [event.child_id for event in changes if event.state == "starting"] == ids
    assert trio.current_time() == 110


async def test_a_cancelled_queued_child_never_starts_and_does_not_wait_for_a_slot(
    runner, autojump_clock
):
    async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
        first, queued, last = map(supervisor.spawn, ["slow", "unscripted", "quick"])
        await until_state(first, "running")
        queued.cancel("me")
        queued.cancel("someone else")
        result = await queued.wait()
        assert trio.current_time() == 0
    assert states(result) == ["queued", "cancelled"]
    assert (result.exit_code, result.cancelled_by) == (130, "me")
    assert last.state == "completed"


async def test_a_settled_child_keeps_its_result_when_cancelled(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("quick")
        await until_state(child, "settling")
        child.cancel()
    assert (child.state, child.result.output, child.result.cancelled_by) == (
        "completed",
        "ok",
        None,
    )


@pytest.mark.parametrize("error", [ValueError("mine"), ExceptionGroup("mine", [ValueError()])])
async def test_an_exception_cancels_the_children_and_comes_out_as_itself(
    runner, error, autojump_clock
):
    cause = KeyError()
    with pytest.raises(type(error)) as caught:  # noqa: PT012
        async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
            children = [supervisor.spawn("hang") for _ in range(2)]
            await until_state(children[0], "running")
            raise error from cause
    assert caught.value is error
    assert (error.__cause__, error.__context__) == (cause, None)
    assert [child.result.cancelled_by for child in children] == ["parent", "parent"]


async def test_an_outer_cancellation_waits_for_teardown(runner, autojump_clock):
    with trio.move_on_after(5) as scope:
        async with open_supervisor(runner=runner) as supervisor:
            children = [supervisor.spawn("hang") for _ in range(3)]
    assert scope.cancelled_caught
    assert trio.current_time() == 6
    assert {(c.state, c.result.output) for c in children} == {("cancelled", "partial")}


async def test_shutdown_lets_the_body_go_on(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("hang")
        supervisor.shutdown()
        assert (await child.wait()).cancelled_by == "shutdown"
        with pytest.raises(SupervisorClosedError):
            supervisor.spawn("quick")
        with pytest.raises(SupervisorClosedError):
            supervisor.map([])


async def test_cancelling_run_stops_the_child_but_cancelling_wait_does_not(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        with trio.move_on_after(2):
            await supervisor.run("hang")
        assert (supervisor.children, trio.current_time()) == ((), 3)
        child = supervisor.spawn("slow")
        with trio.move_on_after(2):
            await child.wait()
        assert child.state == "running"
    assert child.state == "completed"


async def test_a_child_tied_to_a_block_ends_with_it(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn("hang") as child:
            await until_state(child, "running")
        assert child.result.cancelled_by == "caller"


async def test_steering_a_child_that_never_runs_raises(runner, autojump_clock):
    async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
        supervisor.spawn("slow")
        queued = supervisor.spawn("quick")
        async with trio.open_nursery() as nursery:

            @nursery.start_soon
            async def cancel_later():
                await trio.sleep(1)
                queued.cancel()

            with pytest.raises(ChildFinishedError):
                await queued.steer("hello")


async def test_a_child_shows_its_progress(autojump_clock):
    calls = [Call("bash", {"command": "make\n test"}, seconds=5, output="x" * 9999, is_error=True)]
    script = {"task": [Reply("y" * 9999, calls=calls), Reply(["a", "b"], delay=1)]}
    async with open_supervisor(runner=ScriptedRunner(script)) as supervisor:
        child = supervisor.spawn("task")
        started = await until(child, events.ToolStarted)
        assert (child.status, child.preview) == ("bash: make test", "y" * 2000)
        assert (child.last_event_type, child.last_event_at) == ("tool_started", started.at)
        assert child.tool_calls[started.call_id].state == "running"
        assert supervisor.usage.turns == 1
        await until(child, events.TextDelta)
        assert (child.status, child.preview) == ("writing", "a")
    [call] = child.tool_calls.values()
    assert (call.state, call.preview, child.status) == ("error", "x" * 2000, "finished")


async def test_a_long_run_keeps_bounded_history(monkeypatch, autojump_clock):
    monkeypatch.setattr(transcript, "MAX_BYTES", 50_000)
    runner = ScriptedRunner(lambda request: Call("ls") if request.turn < 300 else "end")
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
    result = child.result
    assert len(child.tool_calls) == 256
    assert 0 < len(result.messages) < 100
    assert len(result.messages) + result.messages_dropped == 602
    assert (result.output, result.usage.turns) == ("end", 301)


async def test_the_supervisor_forgets_finished_children(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("quick")
        record = weakref.ref(child._record)
        await child.wait()
        await trio.testing.wait_all_tasks_blocked()
        del child
        gc.collect()
        assert record() is None


async def test_a_runner_that_raises_still_leaves_a_result(autojump_clock):
    class Broken(ChildRunner):
        name = "broken"

        def open(self, launch):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        async with open_supervisor(runner=Broken()) as supervisor:
            child = supervisor.spawn("task")
    assert (child.state, child.result.stop_reason) == ("failed", "runner_error")


async def test_mistakes_raise_at_the_call(runner, autojump_clock):
    for options in [{"max_concurrency": 0}, {"timeouts": 5}, {"runner": ScriptedRunner}]:
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            await open_supervisor(**options).__aenter__()
    async with open_supervisor(runner=runner) as supervisor:
        with pytest.raises(TypeError, match="a Task or a str"):
            supervisor.spawn(None)
        with pytest.raises(TypeError, match="iterable of tasks"):
            supervisor.map("one prompt")
        with pytest.raises(ValueError, match="limit"):
            supervisor.map([], limit=0)
        with pytest.raises(ValueError, match="empty"):
            await supervisor.spawn("quick").steer("")


async def test_a_relative_cwd_is_fixed_at_spawn(runner, tmp_path, autojump_clock):
    result = await run_one(runner, Task("quick", cwd="repo"))
    assert result.task.cwd == str(tmp_path / "repo")


async def test_a_call_from_a_thread_is_refused_and_changes_nothing():
    async with open_supervisor(runner=ScriptedRunner(SCRIPT)) as supervisor:
        child = supervisor.spawn("hang")
        for call in [lambda: supervisor.spawn("quick"), supervisor.shutdown, child.cancel]:
            with pytest.raises(RuntimeError, match="from_thread"):
                await trio.to_thread.run_sync(call)
        assert (await supervisor.run("quick")).state == "completed"
        child.cancel("me")
    assert child.result.cancelled_by == "me"


async def test_a_spawn_as_the_block_ends_raises_supervisor_closed_error(runner, autojump_clock):
    async def spawn_after(child, supervisor):
        await child.wait()
        with pytest.raises(SupervisorClosedError):
            supervisor.spawn("quick")

    for _ in range(20):  # Trio shuffles the tasks that wake together.
        async with trio.open_nursery() as outer, open_supervisor(runner=runner) as supervisor:
            outer.start_soon(spawn_after, supervisor.spawn("quick"), supervisor)


async def test_a_runners_exception_fixes_the_stop_reason_before_the_teardown(
    monkeypatch, autojump_clock
):
    monkeypatch.setattr(ScriptedAgent, "prompt", lambda agent, text: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with open_supervisor(runner=ScriptedRunner()) as supervisor:
            child = supervisor.spawn("task")
    assert child.result.stop_reason == "runner_error"


@pytest.mark.parametrize("start_delay", [0, 10])
async def test_an_outer_cancellation_always_has_the_parent_as_its_initiator(
    start_delay, autojump_clock
):
    runner = ScriptedRunner(SCRIPT, start_delay=start_delay, stop_delay=1)
    for _ in range(20):
        with trio.move_on_after(5):
            async with open_supervisor(runner=runner) as supervisor:
                async with supervisor.spawn("hang") as child:
                    await child.wait()
        assert child.result.cancelled_by == "parent"


async def test_steering_right_after_spawn_reaches_an_instant_script(autojump_clock):
    async with open_supervisor(runner=ScriptedRunner({"task": ["1", "2", "3"]})) as supervisor:
        for _ in range(20):
            child = supervisor.spawn("task")
            await child.steer("now")
            await child.follow_up("later")
            assert (await child.wait()).output == "3"
