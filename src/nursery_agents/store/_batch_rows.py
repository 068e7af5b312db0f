"""The rows of a stored batch, and finding a batch, a row or a child by the name that a user gives.

A row may have several children. Everything here may block.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from .._values.task_record import label_of
from ._batches import BatchChild, read_children, read_launches, read_runs
from ._database import StoreError
from ._reader import Reader, Row
from ._status import ChildStatus, has_label

_NAMED_BATCHES: Final = 5
_NAMED_CHILDREN: Final = 10


class BatchRow(NamedTuple):
    """One task of a batch, with every child that has worked on the task.

    Attributes:
        current: The child whose result stands for the row.
        children: All of the row's children, oldest first.
        is_dropped: The input of the batch's last launch no longer had this row.
    """

    current: BatchChild
    children: tuple[BatchChild, ...]
    is_dropped: bool

    @property
    def live(self) -> ChildStatus | None:
        """The child that is queued or at work, which is not `current` while a row is sent back."""
        statuses = (child.status for child in self.children)
        return next((status for status in statuses if not status.state.is_terminal), None)

    @property
    def label(self) -> str:
        status = self.current.status
        return label_of(status.key, status.row_name, status.id)

    def has_child(self, child_id: str) -> bool:
        return any(child.status.id == child_id for child in self.children)


def read_batch_rows(reader: Reader, batch: str) -> list[BatchRow]:
    """Return the rows of a batch, in the order in which they were first queued."""
    launch = read_launches(reader).get(batch, {})
    return group_into_rows(read_children(reader, batch), set(launch.get("unused", ())))


def group_into_rows(children: Sequence[BatchChild], unused: Collection[str]) -> list[BatchRow]:
    """Group one batch's children. `unused` has the ids that no row of the last launch matched."""
    first_of: dict[str | None, str] = {}
    groups: dict[str, list[BatchChild]] = defaultdict(list)
    for child in children:
        status = child.status
        first_of[status.id] = first_of.get(status.replaces, status.id)
        groups[first_of[status.id]].append(child)
    rows = []
    for group in groups.values():
        standing = [child for child in group if child.can_stand_for_row]
        in_use = [child for child in standing if child.status.id not in unused]
        in_use = [child for child in in_use if not child.is_withdrawn] or in_use
        rows.append(BatchRow((in_use or standing or group)[-1], tuple(group), not in_use))
    return rows


def read_batch_names(reader: Reader) -> list[str]:
    """Return the names of all batches, even of those with no child. The latest comes first."""
    # With two paths the answer stays JSON, which can hold a lone surrogate or NUL.
    query = (
        "SELECT json_extract(status, '$.batch', '$.batch') AS batch FROM children "
        "GROUP BY batch ORDER BY max(number) DESC"
    )
    with_children = [json.loads(text)[0] for (text,) in reader.execute(query)]
    begun = [*read_launches(reader), *(run.batch for run in read_runs(reader))]
    names = dict.fromkeys([*with_children, *reversed(begun)])
    return [name for name in names if name is not None]


def find_batch_name(reader: Reader, name: str, *, exactly: bool = False) -> str:
    """Return the batch called `name`, or else the only batch whose name starts with `name`."""
    batches = read_batch_names(reader)
    if name in batches:
        return name
    fitting = [batch for batch in batches if name and batch.startswith(name)]
    if exactly and fitting:
        raise StoreError(
            f"no batch {name!r} in the store {reader.path}. Give the whole name, such as "
            f"{_name_some(fitting)}"
        )
    if len(fitting) > 1:
        raise StoreError(f"{name!r} is ambiguous: it fits the batches {_name_some(fitting)}")
    if not fitting:
        raise StoreError(
            f"no batch {name!r} in the store {reader.path}, which has {_name_some(batches)}"
        )
    return fitting[0]


def find_row(reader: Reader, name: str, batch: str | None = None) -> BatchRow:
    """Return the row of the child that `name` means. With `batch`, only that batch is searched."""
    if batch is not None:
        batch = find_batch_name(reader, batch)
        return pick_row(reader, name, batch, read_batch_rows(reader, batch))
    status = find_child(reader, name).status
    if status.batch is None:
        raise StoreError(f"child {status.id} is in no batch")
    return next(row for row in read_batch_rows(reader, status.batch) if row.has_child(status.id))


def pick_row(reader: Reader, name: str, batch: str, rows: Sequence[BatchRow]) -> BatchRow:
    """Like `find_row`, among the rows of `batch` that have been read already."""
    child_id = _find_in_batch(reader, name, batch, rows)
    return next(row for row in rows if row.has_child(child_id))


def find_child(reader: Reader, name: str, batch: str | None = None) -> Row:
    """Find a child by its id, by its session's id or path, by its key, or by the start of its id.

    A key or a row's name means the row's live child, or else the row's current child. With `batch`,
    only that batch is searched, and a key comes first.
    """
    if batch is not None:
        batch = find_batch_name(reader, batch)
        return reader.row(_find_in_batch(reader, name, batch, read_batch_rows(reader, batch)))
    text = name.strip()
    fitting = [row.status for row in reader.with_id(text) or reader.with_session(text)]
    if not fitting:
        fitting = _find_by_label_or_start_of_id(reader, name)
    if not fitting:
        raise StoreError(
            f"no child or session {text!r} in the store {reader.path}, and no such key"
        )
    return reader.row(_the_only(fitting, name))


def _find_by_label_or_start_of_id(reader: Reader, name: str) -> list[ChildStatus]:
    """Return all that `name` may mean, since a short key may also be the start of some id."""
    labelled = [row.status for row in reader.with_label(name)]
    fitting = [status for status in labelled if status.batch is None]
    for batch in dict.fromkeys(status.batch for status in labelled if status.batch is not None):
        fitting += _children_with_label(read_batch_rows(reader, batch), name)
    ids = {status.id for status in fitting}
    by_id = [row.status for row in reader.with_id_starting(name.strip())]
    return [status for status in by_id if status.id not in ids] + fitting


def _find_in_batch(reader: Reader, name: str, batch: str, rows: Sequence[BatchRow]) -> str:
    fitting = _children_with_label(rows, name)
    for look_up in (reader.with_id, reader.with_session, reader.with_id_starting):
        if not fitting:
            fitting = [row.status for row in look_up(name.strip()) if row.status.batch == batch]
    if not fitting:
        raise StoreError(f"the batch {batch!r} has no row with the key or id {name!r}")
    return _the_only(fitting, name)


def _children_with_label(rows: Sequence[BatchRow], name: str) -> list[ChildStatus]:
    """Return the child that each row with this label stands for. Rows in the input come first."""
    fitting = [row for row in rows if any(has_label(each.status, name) for each in row.children)]
    best = [row for row in fitting if not row.is_dropped and has_label(row.current.status, name)]
    return [row.live or row.current.status for row in best or fitting]


def _the_only(children: Sequence[ChildStatus], name: str) -> str:
    """Return the id of the only child, or raise `StoreError` with the way to choose a child."""
    if len(children) == 1:
        return children[0].id
    some = ", ".join(_describe(child, name) for child in children[-_NAMED_CHILDREN:])
    batches = Counter(child.batch for child in children if child.batch and has_label(child, name))
    batch_helps = 1 in batches.values()
    way_out = "Give the whole id" + (", or the key with --batch NAME" if batch_helps else "")
    raise StoreError(
        f"{name!r} is ambiguous: it fits {len(children)} children, such as {some}. {way_out}"
    )


def _describe(child: ChildStatus, name: str) -> str:
    facts = [" in ".join(filter(None, [child.state, child.session]))]
    if has_label(child, name):
        facts.append("has that key")
    if child.batch is not None:
        facts.append(f"batch {child.batch!r}")
    return f"{child.id} ({', '.join(facts)})"


def _name_some(batches: list[str]) -> str:
    named = ", ".join(map(repr, batches[:_NAMED_BATCHES])) or "no batches"
    others = len(batches) - _NAMED_BATCHES
    return f"{named} and {others:,} older" if others > 0 else named
