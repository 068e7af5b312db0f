"""Running a batch's tasks under a supervisor, and printing their results and notes."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from ... import Result, State, Stop, Supervisor, Task
from ..._child.record import ChildRecord
from ..._persistence.journal import require_journal
from ..._secrets.masker import Masker
from ..._supervisor.core import SupervisorCore, open_core
from ..._supervisor.group_block import BatchOptions
from ..._supervisor.map import open_map
from ..._supervisor.map_policy import MapOptions
from ..._util.scopes import open_transparent_nursery
from ..._values import events
from ..._workspace.git import Repository
from ..._workspace.worktrees import rescue_worktrees
from ...runners import ChildRunner
from ...store import Store
from ..interrupts import Interrupts
from ..terminal import Terminal
from .flags import LimitFlags
from .progress import BatchProgress

_WAITING_NOTES: Final = 200
_DISTINCT_NOTES: Final = 100
_LOCK_PATIENCE: Final = 600.0  # Seconds for which to wait for a store that is locked.
_STOPPING: Final = "Stopping; --resume will go on from here. Ctrl-C again kills at once."


@attrs.frozen(kw_only=True)
class Execution:
    """One run of a batch's tasks, from the opening of the supervisor to the last result.

    All printing is done in threads, since a paused terminal must not stop the timeouts.

    Attributes:
        write: Writes one result to the output. It may block.
        prints_every_result: Whether to print a line even for a row that went well.
        has_live_view: Whether `progress` is drawn.
        spill: The file for results that the store refuses.
        repositories: The repositories in which the rows have worktrees.
        record_launch: Stores what a resume needs to know of this launch.
    """

    runner: ChildRunner
    store: Store
    limits: LimitFlags
    batch: BatchOptions
    ordered: bool
    write: Callable[[Result[Any]], None]
    terminal: Terminal
    progress: BatchProgress
    prints_every_result: bool
    has_live_view: bool
    interrupts: Interrupts
    spill: Path | None
    masker: Masker
    repositories: Sequence[Repository]
    record_launch: Callable[[], Awaitable[None]]

    async def run(self, tasks: Sequence[Task[Any]]) -> Stop | None:
        """Run the tasks. Return why the batch stopped early, or None if it did not."""
        limits = self.limits
        notes, unprinted = trio.open_memory_channel[str](_WAITING_NOTES)

        def note(text: str) -> None:
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                notes.send_nowait(text)

        async with open_transparent_nursery() as nursery:
            nursery.start_soon(self._print_notes, unprinted)
            with notes, _warnings_to(note):
                async with open_core(
                    max_concurrency=limits.jobs,
                    runner=self.runner,
                    store=self.store,
                    budget=limits.budget,
                    provider_wait=limits.provider_wait,
                ) as core:
                    core.all_events.add_listener(partial(self._note_diagnostic, note, set()))
                    if self.has_live_view:
                        core.all_events.add_listener(self._update_view)
                    stopped = await self._map(core, tasks, note)
        return stopped

    async def _map(
        self, core: SupervisorCore, tasks: Sequence[Task[Any]], note: Callable[[str], None]
    ) -> Stop | None:
        limits = self.limits
        journal = require_journal(core.journal, "a batch")
        journal.set_lock_patience(_LOCK_PATIENCE)  # Meanwhile the map has no room for more rows.
        if self.spill is not None:
            journal.spill_to(self.spill)

        def on_first_signal() -> None:
            note(_STOPPING)
            journal.set_lock_patience(0)

        await self.record_launch()
        # Making a worktree would rescue a killed run's work too, but no row may be left to run.
        for repository in self.repositories:
            await rescue_worktrees(core.services, repository, self.masker)
        options = MapOptions(
            # Rows that wait for a retry, or for their turn in the output, count as well.
            limit=limits.jobs * (8 if self.ordered else 2),
            max_failures=limits.max_failures,
            keep_going=limits.keep_going,
            warns_of_blocks=False,  # The batch's last lines say why it has stopped.
            stop_on_setup_error=True,
            spares_other_harnesses=True,
            stop_on_store_error=True,
            ordered=self.ordered,
        )
        async with open_map(core, tasks, options, self.batch) as results:
            self.interrupts.forward_to(Supervisor(core), on_first_signal)
            async for first in results:
                # One turn of a thread prints all the results that are ready.
                ready = [first, *iter(results._queue.take_ready, None)]
                counted = [(result, self.progress.count(result)) for result in ready]
                await trio.to_thread.run_sync(self._print_results, counted)
        return results.stopped

    def _print_results(self, counted: list[tuple[Result[Any], str | None]]) -> None:
        for result, line in counted:
            self.write(result)
            if line and (self.prints_every_result or _is_news(result)):
                self.terminal.say(line)

    async def _print_notes(self, notes: trio.MemoryReceiveChannel[str]) -> None:
        async for note in notes:
            await trio.to_thread.run_sync(self.terminal.say, note)

    def _update_view(self, child: ChildRecord, _: events.Event) -> None:
        self.progress.update(_top_level(child))

    def _note_diagnostic(
        self, note: Callable[[str], None], said: set[str], child: ChildRecord, event: events.Event
    ) -> None:
        """Pass each distinct diagnostic to `note` once."""
        if not isinstance(event, events.Diagnostic):
            return
        if event.text not in said and len(said) < _DISTINCT_NOTES:
            said.add(event.text)
            note(f"note: {self.progress.label(_top_level(child).task)}: {event.text}")


def _top_level(child: ChildRecord) -> ChildRecord:
    """Return the child of the row to which `child`, which may be a subagent, belongs."""
    return child if child.parent is None else _top_level(child.parent)


def _is_news(result: Result[Any]) -> bool:
    """Return whether something has gone wrong, so that even `--quiet` prints the row's line."""
    if result.changes is not None and result.changes.error:
        return True
    return result.state not in (State.COMPLETED, State.CANCELLED) or not result.stored


@contextmanager
def _warnings_to(note: Callable[[str], None]) -> Iterator[None]:
    """Pass the library's logged warnings to `note` during the block."""

    class Handler(logging.Handler):
        """A handler that turns each record into a note."""

        def emit(self, record: logging.LogRecord) -> None:
            note(f"note: {record.getMessage()}")

    logger = logging.getLogger("nursery_agents")
    handler = Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
