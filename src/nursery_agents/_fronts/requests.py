"""Having the caller's thread run a plain function for the engine, such as an iterable's step."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import trio

from .._supervisor.map import PlainInput
from .._values.task import Task, as_task
from .calls import Outcome
from .engine import LONGEST_GAP

_T = TypeVar("_T")


class Request(Generic[_T]):
    """A call that the engine asks for. Whoever comes first serves or withdraws the request."""

    def __init__(self, function: Callable[[], _T]) -> None:
        self._function = function
        self._outcome = Outcome[_T]()
        # Two threads race for the one key of each dict. `setdefault` decides in one step, and has
        # no lock that Ctrl-C could leave held.
        self._claims: dict[None, object] = {}
        self._first_to_act: dict[None, str] = {}
        self._served = threading.Lock()
        self._served.acquire()
        self._task = trio.lowlevel.current_task()
        self._token = trio.lowlevel.current_trio_token()

    def serve(self) -> None:
        """Call the function. Ctrl-C and `SystemExit` come out here, in the caller's own thread."""
        this_call = object()
        try:
            if self._claim(this_call):
                self._outcome.set_error(RuntimeError("the program's own code was interrupted"))
                self._outcome.set_value(self._function())
        except Exception as error:
            self._outcome.set_error(error)
        finally:
            if self._claim(this_call):
                self._wake_engine()

    async def wait(self) -> _T:
        """Return the function's value. A cancellation waits for a function that has begun.

        The engine first blocks for a moment. Most functions return at once, and a turn of the
        engine would cost more than they do.
        """

        def withdraw(_: object) -> trio.lowlevel.Abort:
            if self._claim(self):
                return trio.lowlevel.Abort.SUCCEEDED
            return trio.lowlevel.Abort.FAILED

        self._served.acquire(timeout=LONGEST_GAP)
        if self._first_to_act.setdefault(None, "engine") == "engine":
            await trio.lowlevel.wait_task_rescheduled(withdraw)
        return self._outcome.take()

    def _wake_engine(self) -> None:
        if self._first_to_act.setdefault(None, "caller") == "caller":
            self._served.release()
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(trio.lowlevel.reschedule, self._task)

    def _claim(self, claimant: object) -> bool:
        return self._claims.setdefault(None, claimant) is claimant


def is_read_by_engine(tasks: object) -> bool:
    """Return whether `map` gets its input as it is: a sequence, or a thing that `map` refuses."""
    return isinstance(tasks, Sequence | Mapping) or not isinstance(tasks, Iterable)


class PlainTasks(PlainInput):
    """A plain iterable of tasks, of which the caller's thread takes each step for the engine."""

    def __init__(
        self,
        tasks: Iterable[Task[Any] | str],
        call_in_caller: Callable[[Callable[[], Task[Any] | None]], Awaitable[Task[Any] | None]],
    ) -> None:
        self._tasks = tasks
        self._iterator: Iterator[Task[Any] | str] | None = None
        self._call_in_caller = call_in_caller

    def __aiter__(self) -> "PlainTasks":
        return self

    async def __anext__(self) -> Task[Any]:
        task = await self._call_in_caller(self._read)
        if task is None:
            raise StopAsyncIteration
        return task

    def let_go(self) -> None:
        """Drop the iterable, so that a generator that nobody else has is closed in this thread."""
        self._tasks = ()
        self._iterator = None

    def _read(self) -> Task[Any] | None:
        if self._iterator is None:
            self._iterator = iter(self._tasks)
        for task in self._iterator:
            return as_task(task)
        return None
