"""The store, for blocking code."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

from .. import store
from .._fronts.reader import Reader
from .._fronts.views import StoreView, front_of
from .._values.events import Event
from .._values.result import Result
from ..store import ChildStatus
from ._waiting import Iteration, NeedsWith, call

_T = TypeVar("_T")


@front_of(store.Store, "nursery_agents.sync")
class Store(StoreView):
    def children(self, *, recent: int | None = None) -> list[ChildStatus]:
        return call(partial(self._store.children, recent=recent))

    def watch(
        self, *, recent: int | None = None
    ) -> AbstractContextManager[Iterator[list[ChildStatus]]]:
        return NeedsWith(self._store.watch(recent=recent), _iterate)

    def status(self, child: str) -> ChildStatus:
        return call(partial(self._store.status, child))

    def result(self, child: str) -> Result | None:
        return call(partial(self._store.result, child))

    def results(self, *, batch: str) -> list[Result]:
        return call(partial(self._store.results, batch=batch))

    def log(self, child: str, *, follow: bool = False) -> AbstractContextManager[Iterator[Event]]:
        return NeedsWith(self._store.log(child, follow=follow), _iterate)

    def cancel(self, child: str, initiator: str = "user") -> ChildStatus:
        return call(partial(self._store.cancel, child, initiator))

    def steer(self, child: str, text: str) -> None:
        call(partial(self._store.steer, child, text))

    def follow_up(self, child: str, text: str) -> None:
        call(partial(self._store.follow_up, child, text))

    def prune(
        self, *, older_than: float = 0, batch: str | None = None, everything: bool = False
    ) -> int:
        return call(
            partial(self._store.prune, older_than=older_than, batch=batch, everything=everything)
        )


def _iterate(source: AsyncIterator[_T]) -> Iterator[_T]:
    return Iteration(Reader(source))
