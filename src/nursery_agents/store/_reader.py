"""Queries on a store. All of this may block."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar, cast

import attrs
import cattrs

from .. import events
from .._lifecycle import State, StopReason
from .._result import Result
from .._task_record import TaskRecord
from ._database import StoreError, as_text, encode, locate, open_existing, transaction
from ._log import Entry
from ._sockets import Sockets
from ._status import ChildStatus

_T = TypeVar("_T")
_CONVERTER: Final = cattrs.Converter(detailed_validation=False)
_NAMED_MATCHES: Final = 5
_TURNED_AWAY: Final = (StopReason.SESSION_LOCKED, StopReason.SESSION_ERROR)
_DELETIONS_PER_TRANSACTION: Final = 100  # Running supervisors wait for each one.


class Row(NamedTuple):
    owner: str
    status: ChildStatus


class Reader:
    """One consistent view, in which a child with a dead owner and no end is `orphaned`."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.sockets = Sockets(path)
        self._connection = connection
        self._execute = connection.execute
        self._dead: set[str] = set()
        connection.create_function("is_dead", 1, self._dead.__contains__)

    def find_the_dead(self, only_of: str | None) -> None:
        """First of all: an owner that is dead by now has written all that it ever will."""
        query = "SELECT DISTINCT owner FROM children WHERE NOT ended"
        owners = (
            self._execute(f"{query} AND id = ?", [only_of]) if only_of else self._execute(query)
        )
        self._dead |= {owner for (owner,) in owners.fetchall() if not self.sockets.is_alive(owner)}

    def rows(self, recent: int | None) -> list[Row]:
        """The live children and the `recent` latest others, oldest first."""
        return self._select(
            "number IN (SELECT number FROM children WHERE NOT ended AND NOT is_dead(owner) "
            "UNION ALL SELECT * FROM (SELECT number FROM children WHERE ended OR is_dead(owner) "
            "ORDER BY last_event_at DESC LIMIT ?))",
            -1 if recent is None else recent,
        )

    def batch(self, name: str) -> list[Row]:
        """Oldest first. Inside a string, JSON escapes these quotes."""
        return self._select("instr(status, ?)", f'"batch":{encode(name)}')

    def row(self, child_id: str) -> Row:
        if not (rows := self._select("id = ?", child_id)):
            raise StoreError(f"child {child_id} is no longer in the store {self.path}")
        return rows[0]

    def status(self, child_id: str) -> ChildStatus | None:
        return next((row.status for row in self._select("id = ?", child_id)), None)

    def find(self, name: str) -> Row:
        """By a child's id or the start of that, or by a session's id or path.

        The start of a session's id is not enough: `fix` may be another session than `fix-2`.
        """
        text = as_text(name)
        if rows := self._select("id = ?", text.lower()):
            return rows[0]
        if name.endswith(".jsonl"):
            named = self._select("session_id = ?", Path(text).stem)
            file = Path(name).expanduser().resolve()
            rows = _holders([r for r in named if Path(r.status.session or "").resolve() == file])
        else:
            named = self._select("session_id = ?", text)
            rows = _holders(named) or self._select("instr(id, ?) = 1", text.lower())
        if not rows:
            raise StoreError(f"no child or session {name!r} in the store {self.path}")
        if len(rows) > 1:
            some = ", ".join(_describe(row.status) for row in rows[-_NAMED_MATCHES:])
            raise StoreError(f"{name!r} is ambiguous: it fits {len(rows)} children, such as {some}")
        return rows[0]

    def log(self, child_id: str, from_number: int) -> list[Entry]:
        query = "SELECT number, event FROM events WHERE child = ? AND number >= ? ORDER BY number"
        kind = cast("type[events.Event]", events.Event)
        rows = self._execute(query, (child_id, from_number))
        return [Entry(number, self._decode(text, kind)) for number, text in rows]

    def task(self, child_id: str) -> TaskRecord | None:
        row = self._execute("SELECT task FROM tasks WHERE child = ?", [child_id]).fetchone()
        return self._decode(row[0], TaskRecord) if row else None

    def result(self, child_id: str) -> Result[Any] | None:
        row = self._execute("SELECT result FROM results WHERE child = ?", [child_id]).fetchone()
        return self._decode(row[0], Result) if row else None

    def prune(self, before: float) -> int:
        """Call this outside a transaction."""
        statement = (
            "DELETE FROM children WHERE number IN (SELECT number FROM children "
            "WHERE (ended OR is_dead(owner)) AND last_event_at <= ? LIMIT ?)"
        )
        total = 0
        while removed := self._execute(statement, (before, _DELETIONS_PER_TRANSACTION)).rowcount:
            total += removed
            self._connection.executescript("PRAGMA incremental_vacuum")
        self.sockets.sweep()
        return total

    def _select(self, condition: str, *parameters: object) -> list[Row]:
        query = f"SELECT owner, status FROM children WHERE {condition} ORDER BY number"
        return [self._judge(*row) for row in self._execute(query, parameters)]

    def _judge(self, owner: str, text: str) -> Row:
        status = self._decode(text, ChildStatus)
        if owner in self._dead and not status.state.is_terminal:
            status = attrs.evolve(
                status,
                state=State.ORPHANED,
                stop_reason=StopReason.ORPHANED,
                summary=f"its supervisor, process {status.supervisor_pid}, is gone and "
                "recorded no result",
            )
        return Row(owner, status)

    def _decode(self, text: str, kind: type[_T]) -> _T:
        try:
            return _CONVERTER.structure(json.loads(text), kind)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise StoreError(
                f"the store {self.path} has a record that this version cannot read: {error!r}"
            ) from None


def _holders(rows: list[Row]) -> list[Row]:
    """For each session file among `rows`, the children that its name may mean."""
    by_file = defaultdict(list)
    for row in [row for row in rows if row.status.stop_reason not in _TURNED_AWAY] or rows[-1:]:
        by_file[row.status.session].append(row)
    holders = []
    for turns in by_file.values():
        live = [row for row in turns if not row.status.state.is_terminal]
        at_work = [row for row in live if row.status.state is not State.QUEUED]
        holders += at_work or live or turns[-1:]
    return holders


def _describe(child: ChildStatus) -> str:
    return f"{child.id} ({' in '.join(filter(None, [child.state, child.session]))})"


@contextmanager
def open_reader(
    path: Path, only_of: str | None = None, *, writes: bool = False
) -> Iterator[Reader]:
    """`only_of` is the id of the one child that will be asked for."""
    path = locate(path)
    with open_existing(path) as connection:
        reader = Reader(path, connection)
        reader.find_the_dead(only_of)
        if writes:
            yield reader
        else:
            with transaction(connection, writes=False):
                yield reader
