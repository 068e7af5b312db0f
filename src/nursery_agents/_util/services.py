"""What a supervisor's children share."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import trio
from trio.lowlevel import enable_ki_protection

from .scopes import open_transparent_nursery, protected_context

_ResourceT = TypeVar("_ResourceT", bound=trio.abc.AsyncResource)


@runtime_checkable
class _HasProcesses(Protocol):
    def kill(self) -> None: ...


class Services:
    """Resources that are made on first use, and closed, last first, after the last child has ended.

    Attributes:
        nursery: For their tasks, which must shield themselves and end on `aclose`.
    """

    def __init__(self, nursery: trio.Nursery, unneeded: trio.Event) -> None:
        self.nursery = nursery
        self._unneeded = unneeded
        self._made: dict[object, Any] = {}

    def get(self, make: Callable[[], _ResourceT], key: object = None) -> _ResourceT:
        """One for each `key`, which by default is `make`."""
        if (key := make if key is None else key) not in self._made:
            self._made[key] = make()
            if len(self._made) == 1:
                self.nursery.start_soon(self._close_last)
        return cast("_ResourceT", self._made[key])

    def kill(self) -> None:
        """Have those with processes skip what is left of their graces."""
        for resource in self._made.values():
            if isinstance(resource, _HasProcesses):
                resource.kill()

    # In a task of its own, since Ctrl-C goes through the main task's shields.
    @enable_ki_protection
    async def _close_last(self) -> None:
        with trio.CancelScope(shield=True):
            await self._unneeded.wait()
            async with AsyncExitStack() as stack:
                for resource in self._made.values():
                    stack.push_async_callback(resource.aclose)


@protected_context
async def open_services() -> AsyncIterator[Services]:
    unneeded = trio.Event()
    async with open_transparent_nursery() as nursery:
        try:
            yield Services(nursery, unneeded)
        finally:
            unneeded.set()
