"""Running a batch's tasks, and telling of them."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from ... import Child, EventStream, Result, State, Stop, Supervisor, Task
from ..._persistence.journal import require_journal
from ..._secrets.masker import Masker
from ..._supervisor.core import SupervisorCore, open_core
from ..._supervisor.map import open_map
from ..._supervisor.map_policy import MapOptions
from ..._util.scopes import open_transparent_nursery
from ..._values import events
from ..._workspace.worktrees import Repository, rescue_worktrees
from ...runners import ChildRunner
from ...store import Store
from ..interrupts import Interrupts
from ..terminal import say
from .flags import LimitFlags
from .view import Progress

_WAITING_NOTES: Final = 100
_DISTINCT_NOTES: Final = 100
_LOCK_PATIENCE: Final = 600.0
_STOPPING: Final = "Stopping; --resume will go on from here. Ctrl-C again kills at once."


@attrs.frozen(kw_only=True)
class Session:
    """Nothing here prints on the event loop: a paused terminal must not stop the timeouts."""

    runner: ChildRunner
    store: Store
    limits: LimitFlags
    map_options: dict[str, Any]
    write: Callable[[Result[Any]], None]
    progress: Progress
    tells_all: bool
    interrupts: Interrupts
    spill: Path | None
    masker: Masker
    repositories: Sequence[Repository]
    note_launch: Callable[[], Awaitable[None]]

    async def run(self, tasks: Sequence[Task[Any]]) -> Stop | None:
        limits = self.limits
        notes, unsaid = trio.open_memory_channel[str](_WAITING_NOTES)

        def note(text: str) -> None:
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                notes.send_nowait(text)

        async with open_transparent_nursery() as nursery:
            nursery.start_soon(_say_each, unsaid)
            with notes, _warnings_to(note):
                async with open_core(
                    max_concurrency=limits.jobs,
                    runner=self.runner,
                    store=self.store,
                    budget=limits.budget,
                ) as core:
                    supervisor = Supervisor(core)
                    nursery.start_soon(self._watch, supervisor, supervisor.events(), notes.clone())
                    stopped = await self._map(core, tasks, note)
        return stopped

    async def _map(
        self, core: SupervisorCore, tasks: Sequence[Task[Any]], note: Callable[[str], None]
    ) -> Stop | None:
        limits, journal = self.limits, require_journal(core.journal, "a batch")
        journal.set_lock_patience(_LOCK_PATIENCE)  # Meanwhile the map has no room for more rows.
        if self.spill is not None:
            journal.spill_to(self.spill)

        def stop() -> None:
            note(_STOPPING)
            journal.set_lock_patience(0)

        await self.note_launch()
        for repository in self.repositories:  # Also if no row is left to make a worktree there.
            await rescue_worktrees(core.services, repository, self.masker)
        options = MapOptions(
            # Those that wait for a retry, or for their turn in the output, need room.
            limit=limits.jobs * (8 if self.map_options["ordered"] else 2),
            max_failures=limits.max_failures,
            stop_on_setup_error=True,
            stop_on_store_error=True,
            **self.map_options,
        )
        async with open_map(core, tasks, options) as results:
            self.interrupts.guard(Supervisor(core), on_first=stop)
            async for result in results:
                line = self.progress.count(result)
                await trio.to_thread.run_sync(self._tell, result, line)
        return results.stopped

    def _tell(self, result: Result[Any], line: str | None) -> None:
        self.write(result)
        is_news = result.state not in (State.COMPLETED, State.CANCELLED) or not result.stored
        if line and (self.tells_all or is_news or (result.changes and result.changes.error)):
            say(line)

    async def _watch(
        self, supervisor: Supervisor, stream: EventStream, notes: trio.MemorySendChannel[str]
    ) -> None:
        children: dict[str, Child[Any]] = {}
        said: set[str] = set()
        async with stream, notes:
            async for event in stream:
                if event.child_id not in children:
                    new = takewhile(lambda each: each.id not in children, supervisor.children[::-1])
                    children.update([(child.id, child) for child in new])
                if (child := children.get(event.child_id)) is None:
                    continue
                root = child
                while root.parent is not None:  # Only a root is of a row.
                    root = children[root.parent]
                self.progress.glance_at(root)
                if isinstance(event, events.Diagnostic) and len(said) < _DISTINCT_NOTES:
                    if event.text not in said:
                        said.add(event.text)
                        await notes.send(f"note: {self.progress.label(root.task)}: {event.text}")
                elif event.type == "state_changed" and event.state.is_terminal:
                    del children[child.id]


async def _say_each(lines: trio.MemoryReceiveChannel[str]) -> None:
    async for line in lines:
        await trio.to_thread.run_sync(say, line)


@contextmanager
def _warnings_to(note: Callable[[str], None]) -> Iterator[None]:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(f"note: {record.getMessage()}")

    logger, handler = logging.getLogger("nursery_agents"), Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
