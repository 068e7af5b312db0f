"""Calling functions at set times, with one task for all of a supervisor's children."""

import heapq
import itertools
import math
from collections.abc import Callable
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from .services import Services


class Alarms(trio.abc.AsyncResource):
    """Calls that wait for their times. Get one from `alarms_of`.

    Most timeouts never pass, and a sleeping task for each would be much of a child's cost.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._numbers = itertools.count()
        self._calls: dict[int, Callable[[], None]] = {}
        self._heap: list[tuple[float, int]] = []  # Some of these alarms may have been cancelled.
        self._sleep = trio.CancelScope(shield=True)
        self._is_closed = False
        nursery.start_soon(self._make_calls)

    def set(self, at: float, call: Callable[[], None]) -> int:
        """Have `call` called at a time on trio's clock. Return the alarm's number."""
        number = next(self._numbers)
        self._calls[number] = call
        heapq.heappush(self._heap, (at, number))
        if at < self._sleep.deadline:
            self._sleep.deadline = at
        return number

    def cancel(self, number: int | None) -> None:
        """Drop an alarm, if that alarm is still set."""
        if number not in self._calls:
            return
        del self._calls[number]
        if len(self._heap) > 2 * len(self._calls):
            self._heap = sorted(each for each in self._heap if each[1] in self._calls)
            self._sleep.deadline = self._earliest

    async def aclose(self) -> None:
        self._is_closed = True
        self._sleep.cancel()

    @property
    def _earliest(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    @enable_ki_protection
    async def _make_calls(self) -> None:
        while not self._is_closed:
            while self._heap and self._heap[0][1] not in self._calls:
                heapq.heappop(self._heap)  # A cancelled alarm is no reason to wake up.
            self._sleep = trio.CancelScope(deadline=self._earliest, shield=True)
            with self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            while self._heap and self._earliest <= now:
                _, number = heapq.heappop(self._heap)
                if number in self._calls:
                    self._calls.pop(number)()


def alarms_of(services: Services) -> Alarms:
    return services.get(partial(Alarms, services.nursery), key=Alarms)
