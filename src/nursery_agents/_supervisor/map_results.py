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
        reason: "budget_exceeded", "max_failures", "setup_error", "drain" and "shutdown" stop all
            tasks. The other reasons stop only the tasks that share the cause. "provider_error" is a
            lack of credit, a bad key or an unknown model. "provider_wait" is trouble that outlasts
            the allowed wait. "failure_streak" is ten tasks in a row that failed in the same way.
            The command `cancel --batch` gives "shutdown".
        message: The reason, for a person to read. Each of several causes has a line.
    """

    reason: Literal[
        "budget_exceeded",
        "max_failures",
        "setup_error",
        "drain",
        "shutdown",
        "provider_error",
        "provider_wait",
        "failure_streak",
    ]
    message: str


@attrs.define
class Promise:
    """The result that a task is owed, and the window in which the task has its place meanwhile."""

    number: int
    _window: trio.Semaphore

    def move_to(self, window: trio.Semaphore) -> None:
        """Take a place in another window, if that window has room."""
        if window is not self._window and window.value:
            window.acquire_nowait()
            self.free_place()
            self._window = window

    def free_place(self) -> None:
        self._window.release()


class ResultQueue:
    """Holds results until the caller takes them. Taking a result frees its task's place.

    Attributes:
        numbered: How many tasks have been promised a result.
    """

    def __init__(self, *, ordered: bool) -> None:
        self.numbered = 0
        self._is_ordered = ordered
        self._ready: deque[tuple[Promise, Result[Any]]] = deque()
        self._too_early: dict[int, tuple[Promise, Result[Any]]] = {}
        self._next_in_order = 0
        self._delivered = 0
        self._readers = trio.lowlevel.ParkingLot()
        self._has_input_ended = False
        self._input_error: Exception | None = None

    def promise(self, window: trio.Semaphore) -> Promise:
        """Promise a result to the next task, which has taken a place in `window`."""
        self.numbered += 1
        return Promise(self.numbered - 1, window)

    def deliver(self, promise: Promise, result: Result[Any]) -> None:
        self._delivered += 1
        if self._is_ordered:
            self._too_early[promise.number] = (promise, result)
            while self._next_in_order in self._too_early:
                self._ready.append(self._too_early.pop(self._next_in_order))
                self._next_in_order += 1
        else:
            self._ready.append((promise, result))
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
        return self.take_ready()

    @property
    def has_ready(self) -> bool:
        """Whether `take_ready` has a result to give. Any thread may ask."""
        return bool(self._ready)

    def take_ready(self) -> Result[Any] | None:
        """Return the next result without waiting, or None if no result is ready."""
        if not self._ready:
            return None
        promise, result = self._ready.popleft()
        promise.free_place()
        return result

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
