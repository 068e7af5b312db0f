"""One supervisor's writes to its store, which a thread makes in batches."""

import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

import trio

from .._values.sizes import weigh
from ._batches import Run
from ._database import checkpoint, transaction
from ._log import LogChanges
from ._rows import Update, insert, rows_of
from ._spill import rows_of_batches, write_spill

_RETRY_SECONDS: Final = 1.0
_CATCH_UP_SECONDS = 1.0
_MAX_UNWRITTEN_ENDINGS: Final = 10_000
_MAX_LATE_BYTES: Final = 256 * 1024 * 1024

# The pid and the store of each running writer. A fork inherits this dict, but not the threads.
_running: dict["Writer", tuple[int, Path]] = {}


class _Failure(NamedTuple):
    """Why a write failed, and whether the cause is another program's lock."""

    why: str
    is_lock: bool


class Writer:
    """Queues one supervisor's updates, and writes them in the thread that calls `run`.

    The queue holds at most one update per child, and the thread needs no turn of the event loop. A
    result whose failed write has been reported is called late. Each late result is retried alone,
    so that a result which will never fit holds up no other.

    Attributes:
        owner: The supervisor's name in the store.
    """

    def __init__(
        self,
        path: Path,
        connection: sqlite3.Connection,
        owner: str,
        notify_watchers: Callable[[Collection[str]], None],
    ) -> None:
        self._patience = 0.0
        self._lock_patience = 0.0
        self._spill: Path | None = None
        self.owner = owner
        self._path = path
        self._file = path.stat()
        self._connection = connection
        self._notify_watchers = notify_watchers
        self._changed = threading.Condition()
        self._pending: dict[str, Update] = {}
        self._runs: dict[str, Run] = {}
        self._late: deque[tuple[Update, int]] = deque()  # Each update comes with its size.
        self._late_bytes = 0
        self._late_due = 0.0
        self._awaited = False
        self._closing = False
        self._lost_some = False
        self._is_deleted = False
        self._batch_tried = threading.Event()  # For the updates that the thread has taken.
        self._pending_tried = threading.Event()  # For the updates that are still queued.
        self._batch_tried.set()
        _running[self] = (os.getpid(), path)

    def set_patience(self, seconds: float) -> None:
        """Set how long a failing commit is retried. This applies to commits under way too."""
        self._patience = seconds

    def set_lock_patience(self, seconds: float) -> None:
        """Set how long a commit is retried while another program has the store locked."""
        self._lock_patience = seconds

    def spill_to(self, file: Path) -> None:
        """Name the file that gets whatever is still unwritten when the writer closes."""
        self._spill = file

    def submit(self, *updates: Update) -> None:
        """Queue updates for one transaction, without waiting for the write."""
        with self._changed:
            for update in updates:
                self._merge(self._pending, update)
                self._awaited |= update.is_awaited
            self._changed.notify()

    def submit_run(self, run: Run) -> None:
        with self._changed:
            self._runs[run.id] = run
            self._changed.notify()

    async def commit(self, update: Update) -> str | None:
        """Write an update. Return why it was not written, or None.

        The wait is shielded. SQLite's timeout and the writer's patience bound it.
        """
        token = trio.lowlevel.current_trio_token()
        done = trio.Event()
        errors = []

        def wake(error: str | None) -> None:
            errors.append(error)
            token.run_sync_soon(done.set)

        update.add_waiter(wake)
        self.submit(update)
        with trio.CancelScope(shield=True):
            await done.wait()
        return errors[0]

    def catch_up(self) -> None:
        """Block, briefly, until what has been submitted is written or has failed."""
        with self._changed:
            tried = self._pending_tried if self._pending or self._runs else self._batch_tried
        tried.wait(_CATCH_UP_SECONDS)

    def close(self) -> None:
        """Have `run` try the remaining writes once more, and then return."""
        with self._changed:
            self._closing = True
            self._changed.notify()

    def run(self) -> bool:
        """Write until `close`. Return whether every child's last status was written."""
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(self._has_work, _RETRY_SECONDS if self._late else None)
                    batch, self._pending = self._pending, {}
                    runs, self._runs = self._runs, {}
                    closing = self._closing
                    self._awaited = False
                    self._batch_tried = self._pending_tried
                    self._pending_tried = threading.Event()
                written = self._write_batch(batch, runs.values())
                self._batch_tried.set()
                if written:
                    self._write_late(tries_all=closing)
                if self._is_in_place():
                    checkpoint(self._connection, self._path)
                if closing:
                    self._write_spill([] if written else batch.values())
                    return written and not self._lost_some
                if not written:
                    with self._changed:
                        self._keep_for_later(batch, runs)
                        self._changed.wait_for(self._is_urgent, _RETRY_SECONDS)
        finally:
            del _running[self]
            self._connection.close()

    def _has_work(self) -> bool:
        return bool(self._pending or self._runs or self._closing)

    def _is_urgent(self) -> bool:
        return self._awaited or self._closing

    @staticmethod
    def _merge(updates: dict[str, Update], later: Update) -> None:
        earlier = updates.setdefault(later.status.id, later)
        if earlier is not later:
            earlier.add(later)

    def _write_batch(self, batch: dict[str, Update], runs: Collection[Run]) -> bool:
        """Write a batch, and wake the commits that are done or overdue. Return True on success."""
        if not batch and not runs:
            return True
        errors: dict[str, str] = {}
        failure = self._write(batch.values(), runs, errors)
        if failure is None:
            for child_id, update in batch.items():
                update.wake_waiters(errors.get(child_id))
            return True
        patience = max(self._patience, self._lock_patience) if failure.is_lock else self._patience
        for update in batch.values():
            if self._is_deleted or time.monotonic() - update.made_at >= patience:
                update.wake_waiters(failure.why)
        return False

    def _write_late(self, *, tries_all: bool) -> None:
        """Retry the late results. Stop at a lock or, without `tries_all`, at any failure."""
        if not tries_all and time.monotonic() < self._late_due:
            return
        for _ in range(len(self._late)):
            update, size = self._late.popleft()
            failure = self._write([update], (), {})
            if failure is None:
                self._late_bytes -= size
                continue
            self._late.append((update, size))
            self._late_due = time.monotonic() + _RETRY_SECONDS
            if failure.is_lock or not tries_all:
                return

    def _write(
        self, updates: Collection[Update], runs: Collection[Run], errors: dict[str, str]
    ) -> _Failure | None:
        failure = None
        try:
            rows = rows_of(updates, self.owner, errors)
            rows["runs"] = [run.row for run in runs]
            with transaction(self._connection, writes=True):
                insert(self._connection, rows)
        except (sqlite3.Error, MemoryError, OverflowError) as error:
            is_lock = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            failure = _Failure(str(error) or repr(error), is_lock)
        if not self._is_in_place():
            self._is_deleted = True  # SQLite goes on with the old file, so no retry can help.
            return _Failure("the file has been deleted or replaced", is_lock=False)
        if failure is None:
            self._notify_watchers([update.status.id for update in updates])
        return failure

    def _is_in_place(self) -> bool:
        """Whether the store's path still leads to the file that the connection has open."""
        with suppress(OSError):
            return os.path.samestat(self._path.stat(), self._file)
        return False

    def _keep_for_later(self, batch: dict[str, Update], runs: dict[str, Run]) -> None:
        """Queue a failed batch again. An ended child keeps only its status there."""
        endings = 0
        for child_id, update in list(batch.items()):
            if update.status.state.is_terminal and not update.is_awaited:
                self._make_late(update)
                batch[child_id] = Update(update.status, LogChanges(), identity=update.identity)
                endings += 1
                if endings > _MAX_UNWRITTEN_ENDINGS:
                    del batch[child_id]
                    self._lost_some = True
        for later in self._pending.values():
            self._merge(batch, later)
        self._pending = batch
        self._runs = {**runs, **self._runs}

    def _make_late(self, update: Update) -> None:
        result = update.result
        if result is not None and not self._is_deleted:
            size = weigh([result.task.prompt, result.output, *result.messages])
            if self._late_bytes + size <= _MAX_LATE_BYTES:
                self._late.append((update, size))
                self._late_bytes += size

    def _write_spill(self, unwritten: Collection[Update]) -> None:
        if self._spill is None:
            return
        updates = [*unwritten, *(update for update, _ in self._late)]
        is_in_place = self._is_in_place()
        if updates or not is_in_place:
            earlier = () if is_in_place else rows_of_batches(self._connection, self.owner)
            children = (rows_of([update], self.owner, {}) for update in updates)
            with suppress(OSError, sqlite3.Error):
                write_spill(self._spill, chain(earlier, children))


def await_own_writes(path: Path) -> None:
    """Block, briefly, until this process's queued updates to the store have been tried.

    `spawn` cannot wait for its child's record, so a reader in the same process waits instead.
    """
    for writer, (pid, store) in _running.copy().items():
        if pid == os.getpid() and store == path:
            writer.catch_up()
