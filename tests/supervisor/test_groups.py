"""A group's block, limit, priority, budget and events, and the drain."""

from collections import Counter
from contextlib import AsyncExitStack

import hypothesis
import hypothesis.strategies as st
import pytest
import trio
import trio.testing

from nursery_agents import (
    Budget,
    Persistent,
    Retries,
    SupervisorClosedError,
    Task,
    open_supervisor,
)
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.support import collect, states, subagent


def scripted(asked=None, **options):
    """Open a supervisor whose children take 10 s, or as many as their prompt ends with."""

    def script(request):
        if asked is not None:
            asked.append(request.prompt)
        words = request.prompt.split()
        if words[0] == "loop":
            return Reply("again", calls=[Call("ls")], delay=10)
        if words[0] == "fail":
            return HttpError(400)
        if words[0] == "delegate" and not request.turn:
            return subagent(" ".join(words[1:]))
        if words[0] == "call" and not request.turn:
            return Call("help_out")
        return Reply(request.prompt, delay=float(words[-1]) if words[-1].isdigit() else 10)

    return open_supervisor(runner=ScriptedRunner(script), **options)


async def test_leaving_waits_for_the_groups_children_alone(autojump_clock):
    async with scripted() as supervisor:
        other = supervisor.spawn("other 100")
        async with supervisor.group("a") as group:
            child = group.spawn("mine")
            assert group.children == (child,)
        assert (child.state, other.state, trio.current_time()) == ("completed", "running", 10)
        assert group.usage == child.usage
        with pytest.raises(SupervisorClosedError, match="group 'a' has ended"):
            group.spawn("late")


@pytest.mark.parametrize("ending", ["exception", "cancellation", "cancelled while it waits"])
async def test_an_exception_cancels_the_groups_children_alone(ending, autojump_clock):
    async with scripted() as supervisor:
        other = supervisor.spawn("other")
        with trio.move_on_after(5):
            try:
                async with supervisor.group("a", limit=1) as group:
                    children = [group.spawn("one"), group.spawn("two")]
                    await trio.sleep(8 if ending == "cancellation" else 1)
                    if ending == "exception":
                        raise KeyError
            except KeyError:
                pass
        assert [child.result.cancelled_by for child in children] == ["caller", "caller"]
    assert other.state == "completed"


async def test_a_free_slot_goes_by_priority_and_then_in_turn(autojump_clock):
    asked = []
    async with scripted(asked, max_concurrency=1) as supervisor:
        async with (
            supervisor.group("big") as big,
            supervisor.group("small") as small,
            supervisor.group("urgent", priority=1, limit=1) as urgent,
            supervisor.group("idle", priority=-1) as idle,
        ):
            for _ in range(5):
                big.spawn("b")
            idle.spawn("i")
            await trio.sleep(1)
            for _ in range(2):
                small.spawn("s")
                urgent.spawn("U")
            supervisor.spawn("n")
    assert "".join(asked) == "bUUbsnbsbbi"


async def test_an_urgent_map_keeps_its_slots(autojump_clock):
    asked = []
    async with scripted(asked, max_concurrency=1) as supervisor:
        async with supervisor.group("low") as low, supervisor.group("high", priority=1) as high:
            for _ in range(3):
                low.spawn("l")
            async with high.map(["H"] * 4) as results:
                assert len([result async for result in results]) == 4
    assert "".join(asked) == "lHHHHll"


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    slots=st.integers(1, 4),
    limits=st.lists(st.tuples(st.integers(1, 3), st.integers(0, 1)), min_size=3, max_size=3),
    jobs=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9), st.booleans()), max_size=15),
)
def test_limits_hold_and_no_slot_is_idle(slots, limits, jobs):
    async def main():
        async with scripted(max_concurrency=slots) as supervisor, AsyncExitStack() as stack:
            groups = [
                await stack.enter_async_context(supervisor.group(f"g{n}", limit=k, priority=p))
                for n, (k, p) in enumerate(limits)
            ]
            children = [groups[n].spawn(f"job {seconds}") for n, seconds, _ in jobs]
            await trio.sleep(0.25)
            for child, (_, _, is_cancelled) in zip(children, jobs, strict=True):
                if is_cancelled:
                    child.cancel()
            await trio.sleep(0.25)  # No child starts or ends at the moments of the counts.
            for _ in range(sum(seconds for _, seconds, _ in jobs)):
                await trio.sleep(1)
                counts = [Counter(child.state for child in group.children) for group in groups]
                usable = [min(c.total(), k) for c, (k, _) in zip(counts, limits, strict=True)]
                running = [each["running"] for each in counts]
                assert all(map(int.__le__, running, usable))
                assert sum(running) == min(slots, sum(usable))

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_a_group_that_has_used_up_its_budget_stops_alone(autojump_clock):
    async with scripted() as supervisor:
        async with (
            supervisor.group("poor", limit=2, budget=Budget(turns=5)) as poor,
            supervisor.group("rich", budget=Budget(turns=100)) as rich,
        ):
            spenders = [poor.spawn("loop") for _ in range(6)]
            other = rich.spawn("slow 500")
            async with poor.map(f"loop {n}" for n in range(10**9)) as results:
                assert {result.stop_reason async for result in results} == {"budget_exceeded"}
            assert results.stopped.reason == "budget_exceeded"
            late = await poor.run("late")
    assert {child.result.stop_reason for child in spenders} == {"budget_exceeded"}
    assert 5 <= poor.usage.turns <= 6
    assert (states(late), other.state) == (["queued", "failed"], "completed")
    assert "the group 'poor' has stopped: its budget of 5 turns is used up" in late.error


async def test_blocks_with_one_name_share_the_limit_and_the_budget(autojump_clock):
    results = []

    async def request():
        async with supervisor.group("acme", limit=1, budget=Budget(turns=3)) as group:
            results.append(await group.run("job"))
            assert group.children == ()

    async with scripted() as supervisor:
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(request)
            await trio.sleep(1)
            with pytest.raises(ValueError, match="already open with another limit"):
                async with supervisor.group("acme"):
                    pass
        assert trio.current_time() == 20
        for _ in range(2):
            await request()
        async with supervisor.group("acme", budget=Budget(turns=4)) as topped_up:
            results.append(await topped_up.run("job"))
    assert [r.stop_reason for r in results] == ["finished"] * 3 + ["budget_exceeded", "finished"]
    assert topped_up.usage.turns == 4


@pytest.mark.parametrize("way", ["tool", "run", "group", "map", "other group"])
async def test_subagents_are_in_their_parents_group(way, autojump_clock):
    async def help_out() -> str:
        task = Task("loop", tools=[])
        if way == "map":
            async with supervisor.map([task]) as results:
                return (await anext(results)).error
        if way == "other group":
            async with supervisor.group("inner") as inner:
                return (await inner.run(task)).error
        return (await (group if way == "group" else supervisor).run(task)).error

    task = Task("delegate loop", delegate=True) if way == "tool" else Task("call", tools=[help_out])
    async with scripted(max_concurrency=1) as supervisor:
        async with supervisor.group("a", limit=1, budget=Budget(turns=4)) as group:
            stream = group.events()
            result = await group.run(task)
    seen = await collect(stream)
    assert (result.stop_reason, group.usage.turns, result.usage.turns) == ("budget_exceeded", 4, 4)
    groups = {event.child_id: event.group for event in seen}
    assert [*groups.values()] == ["a", "inner" if way == "other group" else "a"]


async def test_events_carry_the_key_and_the_group(autojump_clock):
    async with scripted() as supervisor:
        everything = supervisor.events()
        supervisor.spawn("alone")
        async with supervisor.group("a") as group:
            child = group.spawn(Task("mine", key="k s3cr3t-value", env={"A_TOKEN": "s3cr3t-value"}))
            await trio.sleep(1)
            late, tiny = group.events(), group.events(buffer_bytes=1)
        async with supervisor.map([Task("row", key="r")], batch="night") as results:
            await anext(results)
    mine = (child.result.task.key, "a")
    assert "s3cr3t" not in mine[0]
    for seen in (await collect(late), await collect(tiny)):
        assert {(event.key, event.group) for event in seen} == {mine}
        assert {"state_changed", "missed"} <= {event.type for event in seen}
    labels = {(event.key, event.group) for event in await collect(everything)}
    assert labels == {(None, None), mine, ("r", "night")}


async def test_bad_arguments_raise_at_the_call(tmp_path):
    async with scripted(store=tmp_path / "s.db") as supervisor:
        for name, options in [
            (" ", {}),
            (1, {}),
            ("a", {"limit": 0}),
            ("a", {"budget": 5}),
            ("a", {"priority": "high"}),
            ("a", {"changed": "no"}),
        ]:
            with pytest.raises((TypeError, ValueError)):
                supervisor.group(name, **options)
        async with supervisor.group("a", budget=Budget(turns=1)) as group:
            detached = Task("x", context=Persistent("s", tmp_path), on_shutdown="detach")
            with pytest.raises(ValueError, match="detached"):
                group.spawn(detached)
            with pytest.raises(ValueError, match="budget cannot follow"):
                async with group.map([detached]) as results:
                    await anext(results)
        with pytest.raises(ValueError, match="timeout"):
            await supervisor.drain(-1)
    async with scripted() as supervisor:
        with pytest.raises(ValueError, match="needs a store"):
            supervisor.group("a", resume=True)


async def test_a_drain_lets_the_running_finish_and_cancels_the_rest(autojump_clock):
    asked = []
    async with scripted(asked, max_concurrency=3) as supervisor:
        children = [
            supervisor.spawn(task)
            for task in ["quick", "slow 100", Task("delegate sub", delegate=True), "queued"]
        ]
        await trio.sleep(0.001)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervisor.drain, 30)
            await trio.sleep(15)
            children.append(supervisor.spawn("meanwhile"))
            await trio.sleep(1)
            assert [child.state for child in children[3:]] == ["queued", "queued"]
        assert trio.current_time() == pytest.approx(30.001)
        assert [c.result.cancelled_by for c in children] == [None, "drain", None, "drain", "drain"]
        assert set(asked) == {"quick", "slow 100", "delegate sub", "sub"}
        with pytest.raises(SupervisorClosedError):
            supervisor.spawn("late")


async def test_a_drain_ends_with_the_last_running_child(autojump_clock):
    """A child that waits for its retry is not running, and a map reads no more."""
    taken = []

    def tasks():
        while True:
            taken.append(True)
            yield "row"

    async with scripted(max_concurrency=2) as supervisor:
        retried = supervisor.spawn(Task("fail", retries=Retries(5, delay=4, on=["model_error"])))
        async with supervisor.map(tasks(), limit=3) as results:
            await trio.sleep(1)
            await supervisor.drain(1000)
            assert trio.current_time() == 10
            ends = Counter([result.state async for result in results])
        assert (ends, len(taken)) == ({"completed": 2, "cancelled": 1}, 3)
        assert results.stopped.reason == "drain"
        assert (retried.result.cancelled_by, len(retried.result.attempts)) == ("drain", 1)


async def test_a_cancelled_drain_cancels_at_once(autojump_clock):
    async with scripted(max_concurrency=1) as supervisor:
        children = [supervisor.spawn("slow 100"), supervisor.spawn("queued")]
        await trio.sleep(1)
        with trio.move_on_after(1):
            await supervisor.drain(1000)
    assert ([c.result.cancelled_by for c in children], trio.current_time()) == (["drain"] * 2, 2)


async def test_a_drain_starts_the_child_whose_session_a_subagent_needs(tmp_path, autojump_clock):
    session = Persistent("s", tmp_path)

    async def help_out() -> str:
        await trio.sleep(50)
        return (await supervisor.run(Task("second", context=session, tools=[]))).value

    async with scripted(max_concurrency=2) as supervisor:
        parent = supervisor.spawn(Task("call", tools=[help_out]))
        supervisor.spawn("quick")
        first = supervisor.spawn(Task("first", context=session))
        await trio.sleep(1)
        await supervisor.drain(1000)
    assert (parent.state, first.state) == ("completed", "completed")
