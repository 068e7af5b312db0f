"""The block of a `map`, for blocking code.

A lazy input is read by the thread that has entered the block or last asked for a result, as in a
pipeline of generators. That thread can read only while it is inside a call of the library.
"""

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Any, Final, Generic, TypeVar

import trio

from .._fronts.reader import Reader, read_results
from .._fronts.requests import PlainTasks, Request, is_read_by_engine
from .._fronts.views import ResultsView, front_of
from .._supervisor import map_results
from .._values.result import Result
from .._values.task import AnswerT
from ._inbox import Inbox, current_inbox
from ._user_code import ADVICE, without_async_functions
from ._waiting import Forwarding, Iteration, NeedsWith, call, call_now

_T = TypeVar("_T")
# A map that has room asks for its next task within this many turns of the engine.
_TURNS_TO_ASK: Final = 4


class _ReadingThread:
    """The engine's way to the thread that reads a map's lazy input."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._request: Request[Any] | None = None
        self._steps = 0
        self._served = trio.lowlevel.ParkingLot()

    async def call(self, step: Callable[[], _T]) -> _T:
        request = Request(step)
        self._request = request
        self._inbox.post(request.serve)
        try:
            return await request.wait()
        finally:
            self._request = None
            self._steps += 1
            self._served.unpark_all()

    def change_to(self, inbox: Inbox) -> None:
        self._inbox = inbox
        if self._request is not None:
            inbox.post(self._request.serve)

    async def fill_free_places(self, most: float = math.inf) -> None:
        """Keep the thread until the map is full, so that children work while the thread is away."""
        enough = self._steps + most
        quiet_turns = 0
        while quiet_turns < _TURNS_TO_ASK and self._steps < enough:
            steps = self._steps
            if self._request is None:
                await trio.lowlevel.checkpoint()
            else:
                await self._served.park()
            quiet_turns = quiet_turns + 1 if self._steps == steps else 0


@front_of(map_results.Results, "nursery_agents.sync")
class Results(Forwarding, ResultsView, Iteration[Result[AnswerT]], Generic[AnswerT]):
    """The iterator that `Supervisor.map` yields."""

    def __init__(
        self,
        results: map_results.Results[AnswerT],
        reader: Reader[Result[AnswerT]],
        reading_thread: _ReadingThread | None = None,
    ) -> None:
        ResultsView.__init__(self, results)
        Iteration.__init__(self, reader)
        self._reading_thread = reading_thread

    def _fetch(self) -> bool:
        if self._reading_thread is None:
            current_inbox().raise_if_interrupted()
            self._move_ready_result(self._reader)
            return bool(self._reader.ready) or call(self._reader.fetch, gives_turn=True)
        fetch = partial(self._fetch_and_refill, self._reading_thread, current_inbox())
        return call(fetch, gives_turn=True)

    async def _fetch_and_refill(self, reading_thread: _ReadingThread, inbox: Inbox) -> bool:
        reading_thread.change_to(inbox)
        has_more = await self._reader.fetch()
        await reading_thread.fill_free_places(most=1)
        return has_more


def open_map(
    original: Callable[[Any], AbstractAsyncContextManager[map_results.Results[Any]]], tasks: Any
) -> AbstractContextManager[Results[Any]]:
    """Return the block that `original` makes of `tasks`."""
    if isinstance(tasks, AsyncIterable):
        raise TypeError(f"map was given an async iterable, but {ADVICE}")
    if is_read_by_engine(tasks):
        for task in tasks if isinstance(tasks, Sequence) else ():
            without_async_functions(task)
        block = read_results(call_now(partial(original, tasks)))
        return NeedsWith(block, lambda parts: Results(*parts))
    reading_thread = _ReadingThread(current_inbox())
    plain = PlainTasks(_checked(tasks), reading_thread.call)
    block = _filled(read_results(call_now(partial(original, plain))), reading_thread)
    return NeedsWith(block, lambda parts: Results(*parts, reading_thread), plain.let_go)


def _checked(tasks: Iterable[_T]) -> Iterable[_T]:
    return (without_async_functions(task) for task in tasks)


@asynccontextmanager
async def _filled(
    block: AbstractAsyncContextManager[_T], reading_thread: _ReadingThread
) -> AsyncIterator[_T]:
    async with block as value:
        await reading_thread.fill_free_places()
        yield value
