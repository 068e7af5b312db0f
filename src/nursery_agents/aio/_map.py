"""The block of a `map`, for asyncio."""

import time
from collections.abc import AsyncIterable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any, Final, Generic

from .._fronts.reader import Reader, read_results
from .._fronts.requests import PlainTasks, is_read_by_engine
from .._fronts.views import ResultsView, front_of
from .._supervisor import map_results
from .._values.result import Result
from .._values.task import AnswerT
from ._user_code import call_plain_on, read_on
from ._waiting import Forwarding, Iteration, NeedsAsyncWith, call, call_now, running_loop

# Results that are ready come without a turn of the loop, but only for this many seconds in a row.
_LONGEST_WITHOUT_YIELDING: Final = 0.01


@front_of(map_results.Results, "nursery_agents.aio")
class Results(Forwarding, ResultsView, Iteration[Result[AnswerT]], Generic[AnswerT]):
    def __init__(
        self, results: map_results.Results[AnswerT], reader: Reader[Result[AnswerT]]
    ) -> None:
        ResultsView.__init__(self, results)
        Iteration.__init__(self, reader)
        self._yield_at = 0.0

    async def _fetch(self) -> bool:
        if time.monotonic() < self._yield_at:
            self._move_ready_result(self._reader)
        if self._reader.ready:
            return True
        has_more = await call(self._reader.fetch, gives_turn=True)
        self._yield_at = time.monotonic() + _LONGEST_WITHOUT_YIELDING
        return has_more


def open_map(
    original: Callable[[Any], AbstractAsyncContextManager[map_results.Results[Any]]], tasks: Any
) -> AbstractAsyncContextManager[Results[Any]]:
    """Return the block that `original` makes of `tasks`, whose steps the running loop takes."""
    loop = running_loop()
    if isinstance(tasks, AsyncIterable):
        tasks = read_on(loop, tasks)
    elif not is_read_by_engine(tasks):
        # All steps share one copy of the context in which the block was entered.
        context: Callable[[], Context] = cache(copy_context)
        tasks = PlainTasks(tasks, lambda step: call_plain_on(loop, step, context()))
    block = read_results(call_now(partial(original, tasks)))
    let_go = tasks.let_go if isinstance(tasks, PlainTasks) else lambda: None
    return NeedsAsyncWith(block, lambda parts: Results(*parts), let_go)
