"""Writing a supervisor's children to its store, and taking commands from other processes."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.record import ChildRecord
from .._child.results import build_task_record
from .._tools.json_forms import answer_as_data
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.threads import in_thread
from .._values import events
from .._values.result import Result
from .._values.task import CHILD_VARIABLE
from ..store import Store, StoreError
from ..store._batches import Run
from ..store._control import CommandHandler, serve
from ..store._database import explained, finish_migration, open_for_writing
from ..store._files import locate
from ..store._rows import Update
from ..store._sockets import Sockets
from ..store._writer import Writer
from .tracked_child import TrackedChild

# Events wait this long, to be written together. States and results do not wait.
_GATHERING_SECONDS: Final = 0.1


class Journal:
    """Writes the statuses, events and results of one supervisor's children to its store."""

    def __init__(self, store: Store, writer: Writer) -> None:
        self.store = store
        self._writer = writer
        self._tracked: dict[ChildRecord, TrackedChild] = {}
        self._unwritten: dict[ChildRecord, None] = {}
        self._has_unwritten = trio.Event()
        self._parent = os.environ.get(CHILD_VARIABLE) or None

    @property
    def owner(self) -> str:
        """The name under which the store knows this supervisor."""
        return self._writer.owner

    def record_run(self, run: Run) -> None:
        self._writer.submit_run(run)

    def set_patience(self, seconds: float) -> None:
        """Set for how long a failing commit is tried again, even if it is already under way."""
        self._writer.set_patience(seconds)

    def set_lock_patience(self, seconds: float) -> None:
        """Set for how long a commit is tried again while another program has the store locked."""
        self._writer.set_lock_patience(seconds)

    def spill_to(self, file: Path) -> None:
        """Have what is still unwritten at the end put into `file`."""
        self._writer.spill_to(file)

    def track(self, child: ChildRecord) -> None:
        """Write a new child, and from now on each change of that child."""
        self._tracked[child] = TrackedChild(child, self._parent)
        child.timeline.set_watcher(partial(self._observe, child))
        update = attrs.evolve(
            self._update(child),
            task=build_task_record(child),
            identity=child.origin.membership.identity,
        )
        self._writer.submit(update)

    def record_task(self, child: ChildRecord) -> None:
        """Write the child's task again, since the task has changed."""
        self._writer.submit(attrs.evolve(self._update(child), task=build_task_record(child)))

    def record_identity(self, child: ChildRecord) -> None:
        """Write what a resume finds a child by, if that was not yet known to `track`."""
        identity = child.origin.membership.identity
        self._writer.submit(attrs.evolve(self._update(child), identity=identity))

    async def flush(self, child: ChildRecord) -> str | None:
        """Wait, shielded, until all of `child` is written. Return the failure, or None."""
        return await self._writer.commit(self._update(child))

    async def commit(self, child: ChildRecord, result: Result[Any]) -> Result[Any]:
        """Store a result, and return it marked as stored or not. The wait is shielded."""
        result = attrs.evolve(result, stored=True)
        plain = result  # A typed answer is stored as JSON data.
        if result.answer is not None:
            data = answer_as_data(result.answer, result.output)
            plain = attrs.evolve(result, answer=child.masking.masker.data(data))
        tracked = self._tracked[child]
        tracked.log.add(child.timeline.state_change(result.transitions[-1], result.stop_reason))
        update = tracked.take_update(plain)
        self.forget(child)
        error = await self._writer.commit(update)
        if error is None:
            return result
        return attrs.evolve(result, stored=False, store_error=f"{self.store.path}: {error}")

    def forget(self, child: ChildRecord) -> None:
        """Write no more of a child."""
        child.timeline.set_watcher(None)
        del self._tracked[child]
        self._unwritten.pop(child, None)

    @enable_ki_protection
    async def write_events(self) -> None:
        """Submit the gathered events of all children, until this task is cancelled."""
        while True:
            await self._has_unwritten.wait()
            await trio.sleep(_GATHERING_SECONDS)
            self._has_unwritten = trio.Event()
            self._writer.submit(*map(self._update, list(self._unwritten)))

    def _observe(self, child: ChildRecord, event: events.Event | None) -> None:
        if event is not None:
            self._tracked[child].log.add(event)
        if event is None or isinstance(event, events.StateChanged):
            self._writer.submit(self._update(child))
        else:
            self._unwritten[child] = None
            self._has_unwritten.set()

    def _update(self, child: ChildRecord) -> Update:
        """Return the child's present status, with the events that have not been written yet."""
        self._unwritten.pop(child, None)
        return self._tracked[child].take_update()


def require_journal(journal: Journal | None, needed_by: str) -> Journal:
    if journal is None:
        raise ValueError(f"{needed_by} needs a store: open_supervisor(store=path)")
    return journal


@protected_context
async def open_journal(store: Store, handle_command: CommandHandler) -> AsyncIterator[Journal]:
    """Open a store for writing. Leave the block after the last child. Raises `StoreError`."""
    async with open_transparent_nursery() as nursery:
        sockets, owner, listener, writer = await in_thread(partial(_open, store.path))
        journal = Journal(store, writer)
        writing = trio.Event()

        def write() -> bool:
            trio.from_thread.run_sync(writing.set)
            return writer.run()

        # This runs in a task of its own, since Ctrl-C goes through the main task's shields.
        @enable_ki_protection
        async def run() -> None:
            with trio.CancelScope(shield=True):
                async with open_transparent_nursery() as services:
                    services.start_soon(serve, listener, handle_command)
                    services.start_soon(journal.write_events)
                    is_complete = await in_thread(write)
                    services.cancel_scope.cancel()
                if is_complete:  # Otherwise the socket stays, as proof that this owner is gone.
                    await in_thread(partial(sockets.remove, owner))

        nursery.start_soon(run)
        try:
            await writing.wait()
            yield journal
        finally:
            writer.close()


def _open(path: Path) -> tuple[Sockets, str, socket.socket, Writer]:
    path = locate(path)
    sockets = Sockets(path)
    with explained(path), ExitStack() as unless_open:
        _require_not_deleted(path, sockets)
        connection = open_for_writing(path)
        unless_open.callback(connection.close)
        sockets.sweep()
        finish_migration(connection, path, sockets.has_users)
        owner, listener = sockets.listen()
        unless_open.enter_context(listener)
        writer = Writer(path, connection, owner, sockets.notify_watchers)
        unless_open.pop_all()
    return sockets, owner, listener, writer


def _require_not_deleted(path: Path, sockets: Sockets) -> None:
    """Refuse to make a new file, which would share SQLite's other files with the deleted file."""
    if path.exists() or not Path(f"{path}-shm").exists():
        return
    pids = sockets.live_pids()
    if pids:
        raise StoreError(
            f"the store {path} has been deleted while process {pids[0]} is using it. "
            "Let that end, or name another store"
        )
