"""Calls at set times, from one task."""

import math
from functools import partial

import trio
from trio.testing import wait_all_tasks_blocked

from nursery_agents._util.alarms import alarms_of
from nursery_agents._util.services import open_services


async def test_each_alarm_comes_at_its_time_unless_it_is_cancelled(autojump_clock):
    calls = []

    def note(name):
        calls.append((name, trio.current_time()))

    async with open_services() as services:
        alarms = alarms_of(services)
        numbers = {at: alarms.set(at, partial(note, at)) for at in (9, 3, 7, 5, 1, 8, 2)}
        await trio.sleep(1.5)
        for at in (1, 2, 5, 8, 9):
            alarms.cancel(numbers[at])
        alarms.set(2.5, partial(note, "earlier than the rest"))
        await trio.sleep(20)
    assert calls == [(1, 1), ("earlier than the rest", 2.5), (3, 3), (7, 7)]


async def test_cancelled_alarms_leave_no_time_for_a_mock_clock_to_jump_to(mock_clock):
    async with open_services() as services:
        alarms = alarms_of(services)
        numbers = [alarms.set(at, print) for at in range(1, 10)]
        await wait_all_tasks_blocked()
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == 1
        for number in numbers:
            alarms.cancel(number)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
