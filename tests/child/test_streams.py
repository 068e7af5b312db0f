from collections import Counter

import pytest
import trio

from nursery_agents import events, open_supervisor
from nursery_agents._child import streams
from nursery_agents.testing import Reply, ScriptedRunner
from tests.support import collect, until

LIFE = ["queued", "starting", "running", "settling", "completed"]


@pytest.fixture
def runner():
    return ScriptedRunner({"task": Reply(["word "] * 500, delay=1)})


def changes(seen):
    return [event.state for event in seen if isinstance(event, events.StateChanged)]


def tally(seen):
    counts = Counter()
    for event in seen:
        counts.update(event.counts if isinstance(event, events.Missed) else [event.type])
    return counts


async def test_subscribing_right_after_spawn_misses_nothing(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        everything = supervisor.events()
        seen = await collect(child.events())
        assert child.result is not None
    assert await collect(everything) == seen
    assert changes(seen) == LIFE
    assert seen[-1].stop_reason == "finished"
    assert {event.child_id for event in seen} == {child.id}
    assert "".join(e.text for e in seen if e.type == "text_delta") == child.result.output


async def test_a_subscriber_that_never_reads_stalls_nothing_and_is_told_what_it_missed(
    runner, autojump_clock
):
    async with open_supervisor(runner=runner) as supervisor:
        small, large = supervisor.events(buffer_bytes=2000), supervisor.events()
        for _ in range(3):
            supervisor.spawn("task")
    assert trio.current_time() == 500
    few, every = await collect(small), await collect(large)
    assert len(few) < 40
    assert changes(few) == changes(every)
    assert tally(few) == tally(every)


async def test_a_slow_subscriber_gets_events_again_once_it_has_room(runner, autojump_clock):
    seen = []
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn("task").events(buffer_bytes=2000) as stream:
            async for event in stream:
                seen.append(event)
                await trio.sleep(10)
    kinds = [event.type for event in seen]
    assert "text_delta" in kinds[kinds.index("missed") :]
    assert (tally(seen)["text_delta"], changes(seen)) == (500, LIFE)


async def test_a_late_subscriber_gets_the_states_and_a_count(runner, autojump_clock):
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        midway = child.events()
    for seen in [await collect(midway), await collect(child.events())]:
        assert (tally(seen)["text_delta"], changes(seen)) == (500, LIFE)
        assert seen[-1].state == "completed"


async def test_even_unread_state_changes_are_bounded(monkeypatch, autojump_clock):
    monkeypatch.setattr(streams, "MAX_UNREAD_STATE_CHANGES", 20)
    async with open_supervisor(runner=ScriptedRunner({"task": "ok"})) as supervisor:
        stream = supervisor.events(buffer_bytes=1)
        for _ in range(100):
            await supervisor.run("task")
    seen = await collect(stream)
    assert len(seen) < 30
    assert tally(seen)["state_changed"] == 500
