"""The store, for asyncio."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TypeVar

from .. import store
from .._fronts.reader import Reader
from .._fronts.views import StoreView, front_of
from .._values.events import Event
from .._values.result import Result
from ..store import ChildStatus
from ._waiting import Iteration, NeedsAsyncWith, call

_T = TypeVar("_T")


@front_of(store.Store, "nursery_agents.aio")
class Store(StoreView):
    async def children(self, *, recent: int | None = None) -> list[ChildStatus]:
        return await call(partial(self._store.children, recent=recent))

    def watch(
        self, *, recent: int | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[list[ChildStatus]]]:
        return NeedsAsyncWith(self._store.watch(recent=recent), _iterate)

    async def status(self, child: str) -> ChildStatus:
        return await call(partial(self._store.status, child))

    async def result(self, child: str) -> Result | None:
        return await call(partial(self._store.result, child))

    async def results(self, *, batch: str) -> list[Result]:
        return await call(partial(self._store.results, batch=batch))

    def log(
        self, child: str, *, follow: bool = False
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        return NeedsAsyncWith(self._store.log(child, follow=follow), _iterate)

    async def cancel(self, child: str, initiator: str = "user") -> ChildStatus:
        return await call(partial(self._store.cancel, child, initiator))

    async def steer(self, child: str, text: str) -> None:
        await call(partial(self._store.steer, child, text))

    async def follow_up(self, child: str, text: str) -> None:
        await call(partial(self._store.follow_up, child, text))

    async def prune(
        self, *, older_than: float = 0, batch: str | None = None, everything: bool = False
    ) -> int:
        return await call(
            partial(self._store.prune, older_than=older_than, batch=batch, everything=everything)
        )


def _iterate(source: AsyncIterator[_T]) -> AsyncIterator[_T]:
    return Iteration(Reader(source))
