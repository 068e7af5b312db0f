"""Queries on a store's children. Everything here may block."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

import attrs

from .._util.text import escape_surrogates
from .._values.lifecycle import State, StopReason
from .._values.result import Result
from .._values.task_record import TaskRecord
from ._database import StoreError, checkpoint, open_existing, transaction
from ._decoding import decode_event, decode_result, decode_status, decode_task
from ._encoding import encode
from ._files import locate
from ._log import Entry
from ._sockets import Sockets
from ._status import ChildStatus, has_label

_T = TypeVar("_T")
_SESSION_REFUSALS: Final = (StopReason.SESSION_LOCKED, StopReason.SESSION_ERROR)
_METADATA: Final = (
    "(SELECT json_extract(task, '$.metadata') FROM tasks WHERE child = id AND json_valid(task))"
)


class Row(NamedTuple):
    """A child's status, and the name of its owner: the supervisor that writes the status."""

    owner: str
    status: ChildStatus


class Reader:
    """One consistent view of a store.

    A child that has not ended, and whose owner is dead, reads as `orphaned`.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.sockets = Sockets(path)
        self._connection = connection
        self.execute = connection.execute
        self._dead: set[str] = set()
        connection.create_function("is_dead", 1, self._dead.__contains__)

    def find_dead_owners(self, only_child: str | None) -> None:
        """Note which owners are dead, or only whether the owner of `only_child` is.

        Call this before reading any row. An owner that is dead by now has written all that it ever
        will, so a child that ends normally meanwhile is not taken for an orphan.
        """
        query = "SELECT DISTINCT owner FROM children WHERE NOT ended"
        if only_child:
            owners = self.execute(f"{query} AND id = ?", [only_child])
        else:
            owners = self.execute(query)
        self._dead |= {owner for (owner,) in owners.fetchall() if not self.sockets.is_alive(owner)}

    def rows(self, recent: int | None) -> list[Row]:
        """Return the live children and the `recent` latest others, oldest first."""
        return self._select(
            "number IN (SELECT number FROM children WHERE NOT ended AND NOT is_dead(owner) "
            "UNION ALL SELECT * FROM (SELECT number FROM children WHERE ended OR is_dead(owner) "
            "ORDER BY last_event_at DESC LIMIT ?))",
            -1 if recent is None else recent,
        )

    def all_rows(self) -> list[Row]:
        """Return every child, oldest first, without its metadata."""
        return self._select("1", metadata="NULL")

    def rows_of(self, owners: Container[str], *, without: str) -> list[Row]:
        """Return the children of `owners` whose status lacks the text `without`, as `all_rows`."""
        self._connection.create_function("is_wanted", 1, owners.__contains__)
        return self._select("NOT instr(status, ?) AND is_wanted(owner)", without, metadata="NULL")

    def row(self, child_id: str) -> Row:
        rows = self._select("id = ?", child_id)
        if not rows:
            raise StoreError(f"child {child_id} is no longer in the store {self.path}")
        return rows[0]

    def status(self, child_id: str) -> ChildStatus | None:
        """Return a child's status without its metadata, or None if there is no such child."""
        rows = self._select("id = ?", child_id, metadata="NULL")
        return rows[0].status if rows else None

    def with_id(self, name: str) -> list[Row]:
        """Return the child whose whole id is `name`, if there is such a child."""
        return self._select("id = ?", escape_surrogates(name).lower())

    def with_id_starting(self, name: str) -> list[Row]:
        return self._select("instr(id, ?) = 1", escape_surrogates(name).lower())

    def with_session(self, name: str) -> list[Row]:
        """Return the children that a session's id or path may mean.

        The start of a session's id is not enough: `fix` may be another session than `fix-2`.
        """
        text = escape_surrogates(name)
        if not name.endswith(".jsonl"):
            return _session_holders(self._select("session_id = ?", text))
        named = self._select("session_id = ?", Path(text).stem)
        if not named:
            return []
        file = Path(os.path.expanduser(name)).resolve()
        in_file = [row for row in named if Path(row.status.session or "").resolve() == file]
        return _session_holders(in_file)

    def with_label(self, name: str) -> list[Row]:
        """Return the children that have `name` as their key or as their row's name."""
        file_name = encode(os.path.basename(os.path.normpath(name)))[1:-1]
        rows = self._select(
            """instr(status, ?) OR instr(status, '"row_name":"') AND instr(status, ?)""",
            f'"key":{encode(name)}',
            file_name,
        )
        return [row for row in rows if has_label(row.status, name)]

    def log(self, child_id: str, from_number: int) -> list[Entry]:
        query = "SELECT number, event FROM events WHERE child = ? AND number >= ? ORDER BY number"
        rows = self.execute(query, (child_id, from_number))
        return [Entry(number, self.decode(text, decode_event)) for number, text in rows]

    def task(self, child_id: str) -> TaskRecord | None:
        row = self.execute("SELECT task FROM tasks WHERE child = ?", [child_id]).fetchone()
        return self.decode(row[0], decode_task) if row else None

    def result(self, child_id: str) -> Result[Any] | None:
        text = self.result_text(child_id)
        return None if text is None else self.decode(text, decode_result)

    def result_text(self, child_id: str) -> str | None:
        row = self.execute("SELECT result FROM results WHERE child = ?", [child_id]).fetchone()
        return row[0] if row else None

    def mark_read(self, child_id: str) -> None:
        """Note that somebody has read the child's result, so that the child may be pruned."""
        self.execute("REPLACE INTO read_results SELECT id FROM children WHERE id = ?", [child_id])

    def writing(self) -> AbstractContextManager[None]:
        """Return a transaction, for a reader that is not in a transaction yet."""
        return transaction(self._connection, writes=True)

    def reclaim_space(self) -> None:
        """Shrink the file after deletions. Call this outside a transaction."""
        self._connection.executescript("PRAGMA incremental_vacuum")
        checkpoint(self._connection, self.path)

    def _select(self, condition: str, *parameters: object, metadata: str = _METADATA) -> list[Row]:
        """Return the children that meet a condition. `metadata` is the SQL for their metadata."""
        query = f"SELECT owner, status, {metadata} FROM children WHERE {condition} ORDER BY number"
        return [self.make_row(*row) for row in self.execute(query, parameters)]

    def make_row(self, owner: str, text: str, metadata: str | None = None) -> Row:
        """Decode a stored status, and mark a live child as orphaned if `owner` is dead."""
        status = self.decode(text, decode_status)
        if metadata is not None and metadata != "{}":
            status = attrs.evolve(status, metadata=self.decode(metadata, dict))
        if owner in self._dead and not status.state.is_terminal:
            status = attrs.evolve(
                status,
                state=State.ORPHANED,
                stop_reason=StopReason.ORPHANED,
                summary=f"its supervisor, process {status.supervisor_pid}, is gone and "
                "recorded no result",
            )
        return Row(owner, status)

    def decode(self, text: str, decoder: Callable[[dict[str, Any]], _T]) -> _T:
        """Parse stored JSON with `decoder`. Raises `StoreError` if the record is damaged."""
        try:
            return decoder(json.loads(text))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise StoreError(
                f"the store {self.path} has a record that this version cannot read: {error!r}"
            ) from None


def _session_holders(rows: list[Row]) -> list[Row]:
    """Return the children that a session's name may mean, for each session file in `rows`.

    Children at work come before queued children. If all have ended, the last child is meant. A
    child that was refused the session counts only if there is no other.
    """
    by_file = defaultdict(list)
    admitted = [row for row in rows if row.status.stop_reason not in _SESSION_REFUSALS]
    for row in admitted or rows[-1:]:
        by_file[row.status.session].append(row)
    holders = []
    for same_file in by_file.values():
        live = [row for row in same_file if not row.status.state.is_terminal]
        at_work = [row for row in live if row.status.state is not State.QUEUED]
        holders += at_work or live or same_file[-1:]
    return holders


@contextmanager
def open_reader(
    path: Path, only_child: str | None = None, *, writes: bool = False
) -> Iterator[Reader]:
    """Open a store for queries. Give `only_child` if that is the only id that will be asked for.

    With `writes` there is no transaction, and each statement commits by itself.
    """
    path = locate(path)
    with open_existing(path, writes=writes) as connection:
        reader = Reader(path, connection)
        reader.find_dead_owners(only_child)
        if writes:
            yield reader
        else:
            with transaction(connection, writes=False):
                yield reader


@contextmanager
def open_transaction(path: Path) -> Iterator[Reader]:
    """Open an existing store for one write, which a power cut may undo but a kill cannot."""
    path = locate(path)
    with open_existing(path, writes=True) as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        with transaction(connection, writes=True):
            yield Reader(path, connection)
        checkpoint(connection, path)
