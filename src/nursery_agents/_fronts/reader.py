"""Reading one of the library's async iterators from another thread, with nothing lost."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Final, Generic, TypeVar

import trio

from .._child.streams import EventStream
from .._supervisor.map_results import Results
from .._values.events import Event
from .._values.result import Result
from .._values.task import AnswerT

_T = TypeVar("_T")
# One crossing takes up to this many events. A crossing for each event would leave a reader behind.
_EVENTS_AT_ONCE: Final = 256


class Reader(Generic[_T]):
    """Holds what the engine has fetched until the caller takes it, so a cancellation loses nothing.

    Attributes:
        ready: The fetched items. The engine appends, and the caller takes from the left.
    """

    def __init__(
        self, source: AsyncIterator[_T], take_backlog: Callable[[], Iterable[_T]] = tuple
    ) -> None:
        self.ready: deque[_T] = deque()
        self._source = source
        self._take_backlog = take_backlog
        self._error: Exception | None = None
        self._turn = trio.Lock()

    async def fetch(self) -> bool:
        """Wait until an item is ready. Return False if the source has ended or failed instead."""
        # Waiting for a free lock would cost each crossing one more turn of the engine.
        try:
            self._turn.acquire_nowait()
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            if not self.ready and self._error is None:
                self.ready.append(await anext(self._source))
                self.ready.extend(self._take_backlog())
        except StopAsyncIteration:
            return False
        except Exception as error:
            self._error = error
        finally:
            self._turn.release()
        return self._error is None

    def raise_error(self) -> None:
        """Raise what the source has raised, unless that has been raised here before."""
        error = self._error
        self._error = None
        if error is not None:
            raise error


def read_events(stream: EventStream) -> Reader[Event]:
    return Reader(stream, lambda: stream._buffer.take_ready(_EVENTS_AT_ONCE))


@asynccontextmanager
async def read_results(
    block: AbstractAsyncContextManager[Results[AnswerT]],
) -> AsyncIterator[tuple[Results[AnswerT], Reader[Result[AnswerT]]]]:
    """Open a map. Results are fetched one by one, because each one taken frees a task's place."""
    async with block as results:
        reader = Reader(results)
        yield results, reader
    reader.raise_error()
