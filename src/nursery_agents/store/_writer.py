"""One supervisor's writes, made in batches by a thread."""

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
from ._log import Changes
from ._rows import Update, insert, rows_of
from ._spill import rows_of_batches, write_spill

_RETRY_SECONDS: Final = 1.0
_CATCH_UP_SECONDS = 1.0
_MAX_UNWRITTEN_ENDINGS: Final = 10_000
_MAX_LATE_BYTES: Final = 256 * 1024 * 1024

_running: dict["Writer", tuple[int, Path]] = {}  # With the pid, since a fork has no such thread.


class _Failure(NamedTuple):
    why: str
    is_lock: bool


class Writer:
    """Holds at most one update per child. Its thread needs no turn of the event loop.

    A result whose failure has been told is late. It is tried again by itself, so that one that
    will never fit holds up no other.

    Attributes:
        patience: Seconds for which a commit is tried again before its failure is told.
        lock_patience: The same, while the failure is that another program has the store locked.
        spill: A file for what the store lacks at the end.
    """

    def __init__(
        self,
        path: Path,
        connection: sqlite3.Connection,
        owner: str,
        ring: Callable[[Collection[str]], None],
    ) -> None:
        self.patience = self.lock_patience = 0.0
        self.spill: Path | None = None
        self.owner = owner
        self._path, self._file = path, path.stat()
        self._connection = connection
        self._ring = ring
        self._changed = threading.Condition()
        self._pending: dict[str, Update] = {}
        self._runs: dict[str, Run] = {}
        self._late: deque[tuple[Update, int]] = deque()  # Each with its size.
        self._late_bytes = 0
        self._late_due = 0.0
        self._awaited = self._closing = self._lost_some = self._is_deleted = False
        self._batch_tried, self._pending_tried = threading.Event(), threading.Event()
        self._batch_tried.set()
        _running[self] = (os.getpid(), path)

    def set_patience(self, seconds: float) -> None:
        """Set how long a failing commit is retried. This applies to commits under way too."""
        self.patience = seconds

    def set_lock_patience(self, seconds: float) -> None:
        """Set how long a commit is retried while another program has the store locked."""
        self.lock_patience = seconds

    def spill_to(self, file: Path) -> None:
        """Name the file that gets whatever is still unwritten when the writer closes."""
        self.spill = file

    def submit(self, update: Update) -> None:
        with self._changed:
            self._merge(self._pending, update)
            self._awaited = self._awaited or bool(update.waiters)
            self._changed.notify()

    def submit_run(self, run: Run) -> None:
        with self._changed:
            self._runs[run.id] = run
            self._changed.notify()

    async def commit(self, update: Update) -> str | None:
        """Return why it was not written, or None. SQLite's timeout bounds the shielded wait."""
        token, done, errors = trio.lowlevel.current_trio_token(), trio.Event(), []

        def wake(error: str | None) -> None:
            errors.append(error)
            token.run_sync_soon(done.set)

        update.waiters.append(wake)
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
                    closing, self._awaited = self._closing, False
                    self._batch_tried, self._pending_tried = self._pending_tried, threading.Event()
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
        if (earlier := updates.setdefault(later.status.id, later)) is not later:
            earlier.add(later)

    def _write_batch(self, batch: dict[str, Update], runs: Collection[Run]) -> bool:
        if not batch and not runs:
            return True
        errors: dict[str, str] = {}
        failure = self._write(batch.values(), runs, errors)
        patience = max(self.patience, self.lock_patience if failure and failure.is_lock else 0)
        for child_id, update in batch.items():
            is_overdue = self._is_deleted or time.monotonic() - update.made_at >= patience
            while update.waiters and (failure is None or is_overdue):
                update.waiters.pop()(failure.why if failure else errors.get(child_id))
        return failure is None

    def _write_late(self, *, tries_all: bool) -> None:
        if not tries_all and time.monotonic() < self._late_due:
            return
        for _ in range(len(self._late)):
            update, size = self._late.popleft()
            if (failure := self._write([update], (), {})) is None:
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
            self._is_deleted = True  # SQLite goes on with the old file, and that will never mend.
            return _Failure("the file has been deleted or replaced", is_lock=False)
        if failure is None:
            self._ring([update.status.id for update in updates])
        return failure

    def _is_in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._path.stat(), self._file)
        return False

    def _keep_for_later(self, batch: dict[str, Update], runs: dict[str, Run]) -> None:
        endings = 0
        for child_id, update in list(batch.items()):
            if update.status.state.is_terminal and not update.waiters:
                self._make_late(update)
                batch[child_id] = Update(update.status, Changes(), identity=update.identity)
                if (endings := endings + 1) > _MAX_UNWRITTEN_ENDINGS:
                    del batch[child_id]
                    self._lost_some = True
        for later in self._pending.values():
            self._merge(batch, later)
        self._pending, self._runs = batch, {**runs, **self._runs}

    def _make_late(self, update: Update) -> None:
        if (result := update.result) is not None and not self._is_deleted:
            size = weigh([result.task.prompt, result.output, *result.messages])
            if self._late_bytes + size <= _MAX_LATE_BYTES:
                self._late.append((update, size))
                self._late_bytes += size

    def _write_spill(self, unwritten: Collection[Update]) -> None:
        if self.spill is None:
            return
        updates = [*unwritten, *(update for update, _ in self._late)]
        is_in_place = self._is_in_place()
        if updates or not is_in_place:
            earlier = () if is_in_place else rows_of_batches(self._connection, self.owner)
            children = (rows_of([update], self.owner, {}) for update in updates)
            with suppress(OSError, sqlite3.Error):
                write_spill(self.spill, chain(earlier, children))


def await_own_writes(path: Path) -> None:
    """`spawn` cannot wait for its record, so a reader in the same process does. This blocks."""
    for writer, place in _running.copy().items():
        if place == (os.getpid(), path):
            writer.catch_up()
