"""A deadline can be paused."""

import threading

import pytest
import trio

from nursery_agents._util.deadline import Deadline, give_time_back


async def seconds_until_it_passes(steps):
    """Set a deadline of 10 s, and do each step at its second."""
    deadline = Deadline()
    began = trio.current_time()
    deadline.move_to(began + 10)

    async def do_steps():
        for second, step in steps:
            await trio.sleep_until(began + second)
            step(deadline)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(do_steps)
        assert await deadline.passes_before(trio.Event(), give_time_back)
        return trio.current_time() - began


def leave_3_seconds(deadline):
    deadline.move_to(trio.current_time() + 3)


@pytest.mark.parametrize(
    ("steps", "seconds"),
    [
        ([(4, Deadline.pause), (100, Deadline.resume)], 106),
        ([(4, Deadline.pause), (5, Deadline.resume)], 11),
        ([(4, Deadline.pause), (50, Deadline.pause), (100, Deadline.resume)], 106),
        (
            [(1, Deadline.resume), (4, Deadline.pause), (5, Deadline.resume), (7, Deadline.resume)],
            11,
        ),
        ([(4, Deadline.pause), (50, leave_3_seconds), (100, Deadline.resume)], 103),
        ([(1, Deadline.pause), (2, leave_3_seconds), (3, Deadline.resume)], 6),
    ],
)
async def test_a_pause_does_not_count(autojump_clock, steps, seconds):
    assert await seconds_until_it_passes(steps) == seconds


async def test_a_wait_leaves_no_thread(autojump_clock):
    before = set(threading.enumerate())
    await seconds_until_it_passes([])
    assert set(threading.enumerate()) <= before
