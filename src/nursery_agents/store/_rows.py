"""Updates to children, and the table rows that store the updates. Everything here may block."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Final, TypeAlias

import attrs

from .._util.text import escape_surrogates
from .._values.identity import Identity
from .._values.result import Result
from .._values.task_record import TaskRecord
from ._batches import RUN_STATEMENT
from ._encoding import encode
from ._log import LogChanges
from ._status import ChildStatus

_ROWS_PER_STATEMENT: Final = 150  # Old versions of SQLite take 999 parameters.
_STATEMENTS: Final = {
    "runs": RUN_STATEMENT,
    "launches": "REPLACE INTO launches VALUES {}",
    "children": "INSERT INTO children (id, owner, session_id, ended, last_event_at, status) "
    "VALUES {} ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, ended = excluded.ended, "
    "last_event_at = excluded.last_event_at, status = excluded.status",
    "tasks": "REPLACE INTO tasks VALUES {}",
    "identities": "REPLACE INTO identities VALUES {}",
    "floors": "DELETE FROM events WHERE rowid IN (SELECT events.rowid FROM (VALUES {}) "
    "JOIN events ON child = column1 AND slot >= 0 AND slot < column2)",
    "events": "REPLACE INTO events VALUES {}",
    "results": "REPLACE INTO results VALUES {}",
}

Rows: TypeAlias = dict[str, list[Sequence[object]]]  # By the name of a statement.


@attrs.define
class Update:
    """What has changed about one child since its last write."""

    status: ChildStatus
    log: LogChanges
    task: TaskRecord | None = None
    identity: Identity | None = None
    result: Result[Any] | None = None
    made_at: float = attrs.field(factory=time.monotonic)
    _waiters: list[Callable[[str | None], None]] = attrs.field(factory=list)

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiters)

    def add_waiter(self, waiter: Callable[[str | None], None]) -> None:
        self._waiters.append(waiter)

    def wake_waiters(self, error: str | None) -> None:
        """Tell each waiter why the update was not written, or None if it was."""
        while self._waiters:
            self._waiters.pop()(error)

    def add(self, later: "Update") -> None:
        """Merge a later update of the same child into this update."""
        self.status = later.status
        self.log.add(later.log)
        self.task = later.task or self.task
        self.result = later.result or self.result
        self.identity = later.identity or self.identity
        self._waiters += later._waiters
        self.made_at = later.made_at


def rows_of(updates: Iterable[Update], owner: str, errors: dict[str, str]) -> Rows:
    """Encode `updates` as rows. If a result cannot be encoded, `errors` gets why, by child id."""
    rows: Rows = {table: [] for table in _STATEMENTS}
    for update in updates:
        status = update.status
        log = update.log
        session_id = (
            None if status.session is None else escape_surrogates(Path(status.session).stem)
        )
        columns = (session_id, status.state.is_terminal, status.last_event_at, encode(status))
        rows["children"].append((status.id, owner, *columns))
        if log.floor:
            rows["floors"].append((status.id, log.floor))
        values: list[tuple[str, tuple[int, ...], object]] = [
            ("events", (entry.number, slot), entry.event) for slot, entry in log.entries.items()
        ]
        values += [
            ("tasks", (), update.task),
            ("identities", (), update.identity),
            ("results", (), update.result),
        ]
        for table, keys, value in values:
            try:
                if value is not None:
                    rows[table].append((status.id, *keys, encode(value)))
            except (RecursionError, TypeError, ValueError) as error:  # Other rows still go in.
                if table == "results":
                    errors[status.id] = f"it has no form in JSON: {error}"
    return rows


def insert(connection: sqlite3.Connection, rows: Rows) -> None:
    """Write `rows` in as few statements as possible.

    After each statement, this thread waits for the GIL while it has the store locked.
    """
    for table, statement in _STATEMENTS.items():
        of_table = rows.get(table, [])
        for start in range(0, len(of_table), _ROWS_PER_STATEMENT):
            chunk = of_table[start : start + _ROWS_PER_STATEMENT]
            marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            connection.execute(statement.format(marks), list(chain(*chunk)))
