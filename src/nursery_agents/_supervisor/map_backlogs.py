"""Setting aside the tasks of a provider that is in trouble, so that a map's other tasks go on."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

from .._limits.provider import Provider
from .map_needs import Key

_T = TypeVar("_T")


class _Backlog(Generic[_T]):
    """The tasks that wait for one provider, and the window in which some of them have children."""

    def __init__(self, provider: Provider, limit: int) -> None:
        self.provider = provider
        self.window = trio.Semaphore(limit, max_value=limit)
        self.tasks: deque[_T] = deque()

    @property
    def is_unused(self) -> bool:
        return not self.tasks and self.window.value == self.window.max_value


class Backlogs(Generic[_T]):
    """A further window for each provider that a map's children wait for.

    Args:
        limit: The size of each window.
        start: Starts a task that has taken a place in the given window.

    Attributes:
        size: How many tasks are set aside.
    """

    def __init__(self, limit: int, start: Callable[[_T, trio.Semaphore], None]) -> None:
        self._limit = limit
        self._start = start
        self._by_account: dict[Key, _Backlog[_T]] = {}
        self.size = 0
        self._shrinks = trio.lowlevel.ParkingLot()

    def window_for(self, provider: Provider, account: Key, likely_account: Key) -> trio.Semaphore:
        """Return the window for a child that has begun to wait for `provider`."""
        backlog = self._by_account.get(account)
        if backlog is None:
            backlog = _Backlog(provider, self._limit)
            known = self._by_account.items()
            self._by_account = {key: each for key, each in known if not each.is_unused}
        self._by_account[account] = self._by_account[likely_account] = backlog
        return backlog.window

    def set_aside(self, task: _T, account: Key, nursery: trio.Nursery) -> bool:
        """Take a task if its provider is in trouble, and return whether the task was taken."""
        backlog = self._by_account.get(account)
        if backlog is None or backlog.provider.trouble is None:
            return False
        if not backlog.tasks:
            nursery.start_soon(self._work_off, backlog)
        backlog.tasks.append(task)
        self.size += 1
        return True

    async def wait_until_fewer_than(self, count: int) -> None:
        while self.size >= count:
            await self._shrinks.park()

    @enable_ki_protection
    async def _work_off(self, backlog: _Backlog[_T]) -> None:
        while backlog.tasks:
            await backlog.window.acquire()
            self.size -= 1
            self._shrinks.unpark_all()
            self._start(backlog.tasks.popleft(), backlog.window)
