import os

import hypothesis.strategies as st
import pytest
import trio
from hypothesis import given

from nursery_agents import events, open_supervisor
from nursery_agents.store import Store, _log, _writer
from nursery_agents.testing import Call, ScriptedRunner
from tests.support import fake, open_fifo, read_log

FLOOD = """
accept()
emit("tool_execution_start", toolCallId="c", toolName="bash", args={{}})
for n in range({updates}):
    result = {{"content": [{{"type": "text", "text": "y" * 2000 + str(n)}}]}}
    emit("tool_execution_update", toolCallId="c", partialResult=result)
    emit("message_update", assistantMessageEvent={{"type": "toolcall_delta"}})
emit("tool_execution_end", toolCallId="c", result=result)
for _ in range({updates}):
    delta("x" * (20_000 // {updates}))
say("x" * 20_000); settle(); serve()
"""


@pytest.mark.parametrize("many", [1000, pytest.param(20_000, marks=pytest.mark.extended)])
async def test_the_log_grows_with_the_answer_and_not_with_the_updates(many):
    sizes = []
    for updates in (5, many):
        store = Store(f"{updates}.db")
        async with open_supervisor(runner=fake(FLOOD.format(updates=updates)), store=store) as s:
            result = await s.run("task")
        log = await read_log(store, result.id)
        assert "".join(e.text for e in log if e.type == "text_delta") == result.output
        assert len(log) <= 13
        sizes.append(os.path.getsize(store))
    assert sizes[1] < 1.2 * sizes[0]


async def test_a_follower_gets_each_piece_once_as_it_comes(monkeypatch):
    monkeypatch.setattr(_writer, "_CATCH_UP_SECONDS", None)
    words = [f"word{n} " for n in range(30)]
    store = Store(".")
    runner = fake(f"""
        accept()
        for number, word in enumerate({words}, 1):
            delta(word)
            if number % 10 == 0:
                open("heard").readline()
        say({"".join(words)!r}); settle(); serve()
    """)
    followed = []
    async with (
        open_fifo("heard") as heard,
        open_supervisor(runner=runner, store=store) as supervisor,
    ):
        child = supervisor.spawn("task")
        async with store.log(child.id, follow=True) as log:
            async for event in log:
                followed.append(event)
                if event.type == "text_delta" and event.text.endswith("9 "):
                    await heard.send_all(b"\n")  # The child waits after each tenth word.
    pieces = [event.text for event in followed if event.type == "text_delta"]
    assert (len(pieces) > 1, "".join(pieces)) == (True, "".join(words))
    assert [e.state for e in followed if e.type == "state_changed"] == [
        transition.state for transition in child.transitions
    ]
    assert [e.text for e in await read_log(store, child.id) if e.type == "text_delta"] == [
        "".join(words)
    ]


async def test_a_long_log_keeps_its_states_and_its_end(monkeypatch):
    monkeypatch.setattr(_log, "MAX_LOG_BYTES", 20_000)
    calls = [
        Call("write", {"path": str(n), "content": "x" * 99_000}, seconds=0.01) for n in range(30)
    ]
    async with open_supervisor(runner=ScriptedRunner({"t": [*calls, "Done."]}), store=".") as s:
        child = s.spawn("t")
        async with child.events() as stream:
            everything = [event async for event in stream]
    log = await read_log(Store("."), child.id)
    [missed] = [event for event in log if event.type == "missed"]
    assert len(log) - 1 + sum(missed.counts.values()) == len(everything)
    assert len(log) < 40
    assert [event.type for event in log].count("state_changed") == 5
    last_call = [event for event in log if event.type == "tool_started"][-1]
    assert (last_call.summary, len(last_call.arguments["content"])) == ("write: 29", 2001)
    assert [e.text for e in log if e.type == "message_ended"][-1] == "Done."


TEXTS = st.integers(0, 3000).map(lambda length: "x" * length)
CALLS = st.sampled_from("abc")
STEPS = st.one_of(
    st.none(),
    st.builds(events.TextDelta, child_id=st.just("c"), text=TEXTS),
    st.builds(events.Diagnostic, child_id=st.just("c"), text=TEXTS),
    st.builds(events.ToolUpdated, child_id=st.just("c"), call_id=CALLS, preview=TEXTS),
    st.builds(events.ToolEnded, child_id=st.just("c"), call_id=CALLS, preview=TEXTS),
)


@given(st.lists(STEPS, min_size=10, max_size=60))
def test_a_log_stays_bounded_and_its_numbers_distinct_whenever_it_is_written(steps):
    limit, _log.MAX_LOG_BYTES = _log.MAX_LOG_BYTES, 10_000
    try:
        log, stored = _log.Log(), _log.LogChanges()
        for step in [*steps, None]:
            log.add(step) if step else stored.add(log.take())
    finally:
        _log.MAX_LOG_BYTES = limit
    entries = stored.entries.values()
    assert len({entry.number for entry in entries}) == len(entries)
    assert sum(_log.weigh_event(e.event) for e in entries if e.event.type != "missed") <= 10_000


async def test_a_watch_sees_supervisors_that_come_later():
    async def run():
        async with open_supervisor(runner=ScriptedRunner({"task": "ok"}), store=".") as supervisor:
            await supervisor.run("task")

    async with Store(".").watch() as changes, trio.open_nursery() as nursery:
        assert await anext(changes) == []
        nursery.start_soon(run)
        async for [child] in changes:
            if child.state.is_terminal:
                break
    assert (child.summary, os.listdir("store.db-live")) == ("ok", [])
