"""The supervisor: one nursery, one limit, and the children in them."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from itertools import chain
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ._child import Child
from ._errors import SupervisorClosedError, require_count, require_text
from ._map import open_map
from ._record import ChildRecord
from ._result import Result
from ._scope_tree import supervise
from ._scopes import open_transparent_nursery, protected_context, require_trio
from ._services import Services, open_services
from ._slots import Slots
from ._streams import DEFAULT_BUFFER_BYTES, Broadcast, EventStream
from ._task import AnswerT, Limits, Task, Timeouts
from ._usage import Usage
from .runners import ChildRunner, SubprocessRunner


class Supervisor:
    """Starts children and owns them. Get one from `open_supervisor`."""

    def __init__(
        self,
        nursery: trio.Nursery,
        services: Services,
        runner: ChildRunner,
        max_concurrency: int,
        limits: Limits,
    ) -> None:
        self._nursery = nursery
        self._services = services
        self._runner = runner
        self._max_concurrency = max_concurrency
        self._limits = limits
        self._slots = Slots(max_concurrency)
        self._live: dict[str, Child[Any]] = {}
        self._feeds: set[trio.CancelScope] = set()
        self._events = Broadcast()
        self._finished_usage = Usage()
        self._shut_down_by: str | None = None
        self._body_done = False

    @property
    def children(self) -> tuple[Child[Any], ...]:
        """Those that have no result yet, oldest first."""
        return tuple(self._live.values())

    @property
    def usage(self) -> Usage:
        """The total so far, of live and finished children."""
        return sum((child.usage for child in self._live.values()), self._finished_usage)

    @enable_ki_protection
    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        """Queue a child and return its handle at once.

        Raises:
            SupervisorClosedError: After `shutdown()`, or once the block has ended.
        """
        self._require_open()
        return self._live[self._spawn(task).id]

    @enable_ki_protection
    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        """Run one child to its result, which may be a failure.

        Cancelling this cancels the child, and waits for its teardown.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        async with self.spawn(task) as child:
            return await child.wait()

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str] | AsyncIterable[Task[AnswerT] | str],
        *,
        limit: int | None = None,
    ) -> AbstractAsyncContextManager[AsyncIterator[Result[AnswerT]]]:
        """Run a child per task. The block gets their results, in the order of completion.

        `tasks` is read lazily: at most `limit` (default: `max_concurrency`) are queued, running
        or waiting to be taken. If reading it raises, the children under way finish and their
        results come first. `shutdown()` ends the reading.

        Leaving the block cancels the remaining children, waits for their teardown, and closes
        `tasks` if it is an async generator.
        """
        self._require_open()
        if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable | AsyncIterable):
            raise TypeError(f"map takes an iterable of tasks, not a {type(tasks).__name__}")
        window = self._max_concurrency if limit is None else require_count("limit", limit)
        return open_map(self._spawn, tasks, window, self._feeds)

    @enable_ki_protection
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        """Subscribe to all children, after a replay of the live ones' state changes.

        The stream ends when the supervisor's block does.
        """
        history = chain.from_iterable(child._record.history() for child in self._live.values())
        return self._events.subscribe(buffer_bytes, history)

    @enable_ki_protection
    def shutdown(self, initiator: str = "shutdown") -> None:
        """Cancel every child and take no more. The body of the block goes on."""
        require_text("initiator", initiator)
        if self._live or self._feeds:
            require_trio("shutdown()")
        self._shut_down_by = self._shut_down_by or initiator
        for feed in self._feeds:
            feed.cancel()
        for child in self._live.values():
            child.cancel(initiator)

    def _require_nursery(self) -> None:
        if self._body_done and not self._live:  # Only a live child holds the nursery open.
            raise SupervisorClosedError("this supervisor's block has ended")

    def _require_open(self) -> None:
        self._require_nursery()
        if self._shut_down_by is not None:
            raise SupervisorClosedError("this supervisor has been shut down")

    def _spawn(self, task: Task[Any] | str) -> ChildRecord:
        self._require_nursery()
        require_trio("spawn()")
        if isinstance(task, str):
            task = Task(task)
        elif not isinstance(task, Task):
            raise TypeError(f"a task must be a Task or a str, not {type(task).__name__}")
        record = ChildRecord(task, self._limits, self._runner.name, self._events)
        slot = self._slots.join()
        self._nursery.start_soon(
            supervise, record, slot, self._runner, self._services, name=f"child {record.id}"
        )
        self._live[record.id] = Child(record)
        record.on_finish.append(self._forget)
        if self._shut_down_by is not None:  # A map had already taken the task from its input.
            record.cancel(self._shut_down_by)
        return record

    def _forget(self, record: ChildRecord) -> None:
        self._finished_usage += self._live.pop(record.id).usage


@protected_context
async def open_supervisor(
    *,
    max_concurrency: int = 8,
    runner: ChildRunner | None = None,
    timeouts: Timeouts | None = None,
) -> AsyncIterator[Supervisor]:
    """Open a block that every child spawned in it ends before.

    Leaving it normally waits for the children, as a nursery does. An exception, Ctrl-C or an
    outer cancellation cancels them and waits for their teardown; then the exception comes out
    as itself, in no group. A child's failure is a value, and raises nothing here.

    Args:
        max_concurrency: How many children may be past the queue at once.
        runner: What runs them. Default: `SubprocessRunner()`.
        timeouts: For tasks that do not set their own.
    """
    require_trio("open_supervisor()")
    require_count("max_concurrency", max_concurrency)
    limits = Limits().overridden_by(timeouts)
    if runner is None:
        runner = SubprocessRunner()
    elif not isinstance(runner, ChildRunner):
        raise TypeError(f"runner must be a ChildRunner instance, not {runner!r}")
    supervisor = None
    try:
        async with open_services() as services, open_transparent_nursery() as children:
            supervisor = Supervisor(children, services, runner, max_concurrency, limits)
            try:
                yield supervisor
            finally:
                supervisor._body_done = True
    finally:
        if supervisor is not None:
            supervisor._events.end()
