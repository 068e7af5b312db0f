"""The results of a `map` on their way to the caller, in bounded memory."""

from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Literal, Self

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._util.public import public_in
from .._values.result import Result
from .._values.task import AnswerT


@public_in("nursery_agents")
@attrs.frozen
class Stop:
    """Why a `map` did not run all its tasks to their end.

    Attributes:
        reason: "budget_exceeded", "max_failures", "setup_error" or "shutdown".
        message: The reason, for a person to read.
    """

    reason: Literal["budget_exceeded", "max_failures", "setup_error", "shutdown"]
    message: str


class ResultQueue:
    """Holds results until the caller takes them, and limits how many tasks are under way.

    A task has a place in the window from the moment that it is read until its result is taken.

    Attributes:
        numbered: How many tasks have been promised a result.
    """

    def __init__(self, limit: int, *, ordered: bool) -> None:
        self.numbered = 0
        self._window = trio.Semaphore(limit)
        self._is_ordered = ordered
        self._ready: deque[Result[Any]] = deque()
        self._too_early: dict[int, Result[Any]] = {}
        self._next_in_order = 0
        self._delivered = 0
        self._readers = trio.lowlevel.ParkingLot()
        self._has_input_ended = False
        self._input_error: Exception | None = None

    async def wait_for_room(self) -> None:
        await self._window.acquire()

    def give_room_back(self) -> None:
        """Free the place of a task that gets no result."""
        self._window.release()

    def promise(self) -> int:
        """Return the number under which the next task's result is to be delivered."""
        self.numbered += 1
        return self.numbered - 1

    def deliver(self, number: int, result: Result[Any]) -> None:
        self._delivered += 1
        if self._is_ordered:
            self._too_early[number] = result
            while self._next_in_order in self._too_early:
                self._ready.append(self._too_early.pop(self._next_in_order))
                self._next_in_order += 1
        else:
            self._ready.append(result)
        self._readers.unpark_all()

    def end_input(self, error: Exception | None) -> None:
        """Note that no more tasks come. The promised results come before `error` is raised."""
        self._has_input_ended = True
        self._input_error = error
        self._readers.unpark_all()

    async def take(self) -> Result[Any] | None:
        """Return the next result, or None if there will be no more."""
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._has_input_ended and self._delivered == self.numbered:
                await trio.lowlevel.checkpoint_if_cancelled()  # Ctrl-C may have ended the input.
                self.raise_input_error()
                return None
            await self._readers.park()
        self._window.release()
        return self._ready.popleft()

    def raise_input_error(self) -> None:
        """Raise what the input has raised, unless that has been raised here before."""
        error = self._input_error
        self._input_error = None
        if error is not None:
            raise error


@public_in("nursery_agents")
class Results(Generic[AnswerT]):
    """The async iterator that `Supervisor.map` yields."""

    def __init__(self, queue: ResultQueue, why_stopped: Callable[[], Stop | None]) -> None:
        self._queue = queue
        self._why_stopped = why_stopped

    @property
    def stopped(self) -> Stop | None:
        """Why the map left tasks unread, or cut some short.

        It is None if every task ran to its own end. Read it when the results have ended.
        """
        return self._why_stopped()

    def __aiter__(self) -> Self:
        return self

    @enable_ki_protection
    async def __anext__(self) -> Result[AnswerT]:
        result = await self._queue.take()
        if result is None:
            raise StopAsyncIteration
        return result
