"""What a supervisor's children share."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar, cast

import trio
from trio.lowlevel import enable_ki_protection

from ._scopes import open_transparent_nursery, protected_context

_ResourceT = TypeVar("_ResourceT", bound=trio.abc.AsyncResource)


class Services:
    """Resources that are made on first use, and closed after the last child has ended."""

    def __init__(self, nursery: trio.Nursery, unneeded: trio.Event) -> None:
        self._nursery = nursery
        self._unneeded = unneeded
        self._made: dict[Callable[[], Any], Any] = {}

    def get(self, make: Callable[[], _ResourceT]) -> _ResourceT:
        if make not in self._made:
            self._made[make] = make()
            self._nursery.start_soon(self._close_last, self._made[make])
        return cast("_ResourceT", self._made[make])

    # In a task of its own, since Ctrl-C goes through the main task's shields.
    @enable_ki_protection
    async def _close_last(self, resource: trio.abc.AsyncResource) -> None:
        with trio.CancelScope(shield=True):
            await self._unneeded.wait()
            await resource.aclose()


@protected_context
async def open_services() -> AsyncIterator[Services]:
    unneeded = trio.Event()
    async with open_transparent_nursery() as nursery:
        try:
            yield Services(nursery, unneeded)
        finally:
            unneeded.set()
