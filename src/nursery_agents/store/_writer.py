"""One supervisor's writes, made in batches by a thread."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from .._result import Result
from .._task_record import TaskRecord
from ._database import as_text, encode, transaction
from ._log import Changes
from ._status import ChildStatus

_RETRY_SECONDS: Final = 1.0
_CATCH_UP_SECONDS = 1.0
_MAX_UNWRITTEN_ENDINGS: Final = 10_000
_ROWS_PER_STATEMENT: Final = 150  # Old versions of SQLite take 999 parameters.

_STATEMENTS: Final = {
    "children": "INSERT INTO children (id, owner, session_id, ended, last_event_at, status) "
    "VALUES {} ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, ended = excluded.ended, "
    "last_event_at = excluded.last_event_at, status = excluded.status",
    "tasks": "REPLACE INTO tasks VALUES {}",
    "floors": "DELETE FROM events WHERE rowid IN (SELECT events.rowid FROM (VALUES {}) "
    "JOIN events ON child = column1 AND slot >= 0 AND slot < column2)",
    "events": "REPLACE INTO events VALUES {}",
    "results": "REPLACE INTO results VALUES {}",
}

Rows = dict[str, list[tuple[object, ...]]]

_running: dict["Writer", tuple[int, Path]] = {}  # With the pid, since a fork has no such thread.


@attrs.define
class Update:
    """What is new of one child. Each of `waiters` is told why it was not written, or None."""

    status: ChildStatus
    log: Changes
    task: TaskRecord | None = None
    result: Result[Any] | None = None
    waiters: list[Callable[[str | None], None]] = attrs.field(factory=list)
    made_at: float = attrs.field(factory=time.monotonic)

    def add(self, later: "Update") -> None:
        self.status = later.status
        self.log.add(later.log)
        self.task, self.result = later.task or self.task, later.result or self.result
        self.waiters += later.waiters
        self.made_at = later.made_at


class Writer:
    """Holds at most one update per child. Its thread needs no turn of the event loop.

    Attributes:
        patience: Seconds for which a commit is tried again before its failure is told.
    """

    def __init__(
        self,
        path: Path,
        connection: sqlite3.Connection,
        owner: str,
        ring: Callable[[Collection[str]], None],
    ) -> None:
        self.patience = 0.0
        self._path, self._file = path, path.stat()
        self._connection = connection
        self.owner = owner
        self._ring = ring
        self._changed = threading.Condition()
        self._pending: dict[str, Update] = {}
        self._awaited = self._closing = self._lost_some = False
        self._batch_tried, self._pending_tried = threading.Event(), threading.Event()
        self._batch_tried.set()
        _running[self] = (os.getpid(), path)

    def submit(self, update: Update) -> None:
        with self._changed:
            self._merge(self._pending, update)
            self._awaited = self._awaited or bool(update.waiters)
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
            tried = self._pending_tried if self._pending else self._batch_tried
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
                    self._changed.wait_for(lambda: self._pending or self._closing)
                    batch, self._pending = self._pending, {}
                    closing, self._awaited = self._closing, False
                    self._batch_tried, self._pending_tried = self._pending_tried, threading.Event()
                written = self._write(batch)
                self._batch_tried.set()
                if closing:
                    return written and not self._lost_some
                if not written:
                    with self._changed:
                        self._keep_for_later(batch)
                        self._changed.wait_for(self._is_urgent, _RETRY_SECONDS)
        finally:
            del _running[self]
            self._connection.close()

    def _is_urgent(self) -> bool:
        return self._awaited or self._closing

    @staticmethod
    def _merge(updates: dict[str, Update], later: Update) -> None:
        if (earlier := updates.setdefault(later.status.id, later)) is not later:
            earlier.add(later)

    def _write(self, batch: dict[str, Update]) -> bool:
        if not batch:
            return True
        errors: dict[str, str] = {}
        failure = None
        try:
            rows = [self._rows(update, errors) for update in batch.values()]
            with transaction(self._connection, writes=True):
                for table, statement in _STATEMENTS.items():
                    self._execute(statement, [row for each in rows for row in each[table]])
            if not (self._path.exists() and os.path.samestat(self._path.stat(), self._file)):
                self.patience = 0  # SQLite goes on with the old file, and that will never mend.
                raise OSError("the file has been deleted or replaced")
        except (sqlite3.Error, OSError, MemoryError, OverflowError) as error:
            failure = str(error) or repr(error)
        else:
            self._ring(batch)
        for child_id, update in batch.items():
            is_overdue = time.monotonic() - update.made_at >= self.patience
            while update.waiters and (failure is None or is_overdue):
                update.waiters.pop()(failure or errors.get(child_id))
        return failure is None

    def _rows(self, update: Update, errors: dict[str, str]) -> Rows:
        status, log = update.status, update.log
        session_id = None if status.session is None else as_text(Path(status.session).stem)
        columns = (session_id, status.state.is_terminal, status.last_event_at, encode(status))
        rows: Rows = {table: [] for table in _STATEMENTS}
        rows["children"] = [(status.id, self.owner, *columns)]
        rows["floors"] = [(status.id, log.floor)] if log.floor else []
        values = [("events", (e.number, slot), e.event) for slot, e in log.entries.items()]
        for table, keys, value in [
            *values,
            ("tasks", (), update.task),
            ("results", (), update.result),
        ]:
            try:
                if value is not None:
                    rows[table].append((status.id, *keys, encode(value)))
            except (RecursionError, TypeError, ValueError) as error:  # It must spoil nothing else.
                if table == "results":
                    errors[status.id] = f"it has no form in JSON: {error}"
        return rows

    def _execute(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        # Few statements: after each one, this thread waits for the GIL with the store locked.
        remaining = iter(rows)
        while chunk := list(islice(remaining, _ROWS_PER_STATEMENT)):
            marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            self._connection.execute(statement.format(marks), list(chain(*chunk)))

    def _keep_for_later(self, batch: dict[str, Update]) -> None:
        """Of a child that has ended, only the status: its result has been handed out."""
        endings = 0
        for child_id, update in list(batch.items()):
            if update.status.state.is_terminal and not update.waiters:
                batch[child_id] = Update(update.status, Changes())
                if (endings := endings + 1) > _MAX_UNWRITTEN_ENDINGS:
                    del batch[child_id]
                    self._lost_some = True
        for later in self._pending.values():
            self._merge(batch, later)
        self._pending = batch


def await_own_writes(path: Path) -> None:
    """`spawn` cannot wait for its record, so a reader in the same process does. This blocks."""
    for writer, place in _running.copy().items():
        if place == (os.getpid(), path):
            writer.catch_up()
