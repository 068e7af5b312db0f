"""Queries on a store. All of this may block."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar, cast

import attrs
import cattrs

from .._values import events
from .._values.lifecycle import State, StopReason
from .._values.result import Result
from .._values.task_record import TaskRecord
from ._database import StoreError, as_text, checkpoint, locate, open_existing, transaction
from ._log import Entry
from ._sockets import Sockets
from ._status import ChildStatus

_T = TypeVar("_T")
_CONVERTER: Final = cattrs.Converter(detailed_validation=False)
_NAMED_MATCHES: Final = 5
_TURNED_AWAY: Final = (StopReason.SESSION_LOCKED, StopReason.SESSION_ERROR)


class Row(NamedTuple):
    owner: str
    status: ChildStatus


class Reader:
    """One consistent view, in which a child with a dead owner and no end is `orphaned`."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.sockets = Sockets(path)
        self._connection = connection
        self.execute = connection.execute
        self._dead: set[str] = set()
        connection.create_function("is_dead", 1, self._dead.__contains__)

    def find_the_dead(self, only_of: str | None) -> None:
        """First of all: an owner that is dead by now has written all that it ever will."""
        query = "SELECT DISTINCT owner FROM children WHERE NOT ended"
        owners = self.execute(f"{query} AND id = ?", [only_of]) if only_of else self.execute(query)
        self._dead |= {owner for (owner,) in owners.fetchall() if not self.sockets.is_alive(owner)}

    def rows(self, recent: int | None) -> list[Row]:
        """The live children and the `recent` latest others, oldest first."""
        return self._select(
            "number IN (SELECT number FROM children WHERE NOT ended AND NOT is_dead(owner) "
            "UNION ALL SELECT * FROM (SELECT number FROM children WHERE ended OR is_dead(owner) "
            "ORDER BY last_event_at DESC LIMIT ?))",
            -1 if recent is None else recent,
        )

    def rows_of(self, owners: Container[str], *, without: str) -> list[Row]:
        """The children of `owners`, apart from those whose status has the text `without`."""
        self._connection.create_function("is_wanted", 1, owners.__contains__)
        return self._select("is_wanted(owner) AND NOT instr(status, ?)", without)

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
        rows = self.execute(query, (child_id, from_number))
        return [Entry(number, self.decode(text, kind)) for number, text in rows]

    def task(self, child_id: str) -> TaskRecord | None:
        row = self.execute("SELECT task FROM tasks WHERE child = ?", [child_id]).fetchone()
        return self.decode(row[0], TaskRecord) if row else None

    def result(self, child_id: str) -> Result[Any] | None:
        row = self.execute("SELECT result FROM results WHERE child = ?", [child_id]).fetchone()
        return self.decode(row[0], Result) if row else None

    def mark_read(self, child_id: str) -> None:
        """Note that somebody has had the child's result, so that it may be pruned."""
        self.execute("REPLACE INTO read_results SELECT id FROM children WHERE id = ?", [child_id])

    def give_space_back(self) -> None:
        """Call this outside a transaction."""
        self._connection.executescript("PRAGMA incremental_vacuum")
        checkpoint(self._connection, self.path)

    def _select(self, condition: str, *parameters: object) -> list[Row]:
        query = f"SELECT owner, status FROM children WHERE {condition} ORDER BY number"
        return [self.judge(*row) for row in self.execute(query, parameters)]

    def judge(self, owner: str, text: str) -> Row:
        status = self.decode(text, ChildStatus)
        if owner in self._dead and not status.state.is_terminal:
            status = attrs.evolve(
                status,
                state=State.ORPHANED,
                stop_reason=StopReason.ORPHANED,
                summary=f"its supervisor, process {status.supervisor_pid}, is gone and "
                "recorded no result",
            )
        return Row(owner, status)

    def decode(self, text: str, kind: type[_T]) -> _T:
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
    """`only_of` is the id of the one child that will be asked for.

    With `writes` there is no transaction, and each statement commits by itself.
    """
    path = locate(path)
    with open_existing(path, writes=writes) as connection:
        reader = Reader(path, connection)
        reader.find_the_dead(only_of)
        if writes:
            yield reader
        else:
            with transaction(connection, writes=False):
                yield reader


@contextmanager
def open_transaction(path: Path) -> Iterator[Reader]:
    """For one write to a store that exists. A power cut may undo it, but no kill."""
    path = locate(path)
    with open_existing(path, writes=True) as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        with transaction(connection, writes=True):
            yield Reader(path, connection)
        checkpoint(connection, path)
