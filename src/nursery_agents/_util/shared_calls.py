"""Letting callers that ask the same at the same time share one call."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import trio

_T = TypeVar("_T")


class _Call(Generic[_T]):
    """One call, which more callers may join until it has begun."""

    def __init__(self, key: object) -> None:
        self.key = key
        self.has_begun = False
        self.returned: tuple[_T] | None = None
        self.ended = trio.Event()

    async def make(self, function: Callable[[], Awaitable[_T]]) -> _T:
        self.has_begun = True
        value = await function()
        self.returned = (value,)
        return value


class SharedCalls(Generic[_T]):
    """Makes one call at a time for each key. All who ask meanwhile share the next call.

    Each caller gets the value of a call that began after the caller had asked. So what a call
    reads, such as a file, is as fresh as if the caller had read it.
    """

    def __init__(self) -> None:
        self._calls: list[_Call[_T]] = []  # Keys need not be hashable.

    async def call(self, key: object, function: Callable[[], Awaitable[_T]]) -> _T:
        """Return the value of `function`, or of another caller's function with an equal key.

        If the shared call raises or is cancelled, each of the other callers makes its own call.
        """
        latest = next((each for each in reversed(self._calls) if each.key == key), None)
        if latest is not None and not latest.has_begun:
            await latest.ended.wait()
            return await function() if latest.returned is None else latest.returned[0]
        own = _Call[_T](key)
        self._calls.append(own)
        try:
            if latest is not None:
                await latest.ended.wait()
            return await own.make(function)
        finally:
            self._calls.remove(own)
            own.ended.set()
