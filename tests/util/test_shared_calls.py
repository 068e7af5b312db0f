"""Callers share a call, and never one that began before they asked."""

from functools import partial

import pytest
import trio

from nursery_agents._util.shared_calls import SharedCalls


async def ask_at(callers, fails_at=None):
    """Have each caller ask at its second. Return the second at which each one's call began."""
    shared, answers = SharedCalls(), {}

    async def read():
        began = trio.current_time()
        await trio.sleep(10)
        if began == fails_at:
            raise OSError
        return began

    async def ask(second, key):
        await trio.sleep_until(second)
        try:
            answers[second] = await shared.call([key], read)
        except OSError:
            answers[second] = "failed"

    async with trio.open_nursery() as nursery:
        for second, key in callers.items():
            nursery.start_soon(ask, second, key)
    return [answers[second] for second in callers]


async def test_those_who_ask_during_a_call_share_the_next(autojump_clock):
    callers = {0: "a", 1: "a", 2: "a", 3: "b", 11: "a", 40: "a"}
    assert await ask_at(callers) == [0, 10, 10, 3, 20, 40]


async def test_a_failure_is_only_that_of_the_caller_who_made_the_call(autojump_clock):
    assert await ask_at({0: "a", 1: "a", 2: "a"}, fails_at=10) == [0, "failed", 20]


async def test_a_cancelled_caller_leaves_the_others_their_answers(autojump_clock):
    shared = SharedCalls()

    async def ask(patience):
        with trio.move_on_after(patience):
            await shared.call("a", partial(trio.sleep, 10))

    async with trio.open_nursery() as nursery:
        for patience in (100, 5):
            nursery.start_soon(ask, patience)
            await trio.sleep(1)
        await ask(100)
        assert trio.current_time() == pytest.approx(16)
