"""The rows of a stored batch, each of which may have several children. All of this may block."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from ._batches import BatchChild, read_children, read_launches
from ._database import StoreError
from ._reader import Reader
from ._status import ChildStatus

_NAMED_BATCHES: Final = 5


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
        rows.append(BatchRow((in_use or standing or group)[-1], tuple(group), not in_use))
    return rows


def find_batch_name(reader: Reader, name: str) -> str:
    """Return the batch called `name`, or else the only batch whose name starts with `name`."""
    query = (
        "SELECT json_extract(status, '$.batch') AS batch FROM children WHERE batch IS NOT NULL "
        "GROUP BY batch ORDER BY max(number) DESC"
    )
    batches: list[str] = [batch for (batch,) in reader.execute(query)]
    if name in batches:
        return name
    fitting = [batch for batch in batches if name and batch.startswith(name)]
    if len(fitting) > 1:
        raise StoreError(f"{name!r} is ambiguous: it fits the batches {_name_some(fitting)}")
    if not fitting:
        raise StoreError(
            f"no batch {name!r} in the store {reader.path}, which has {_name_some(batches)}"
        )
    return fitting[0]


def find_row(reader: Reader, name: str, batch: str | None = None) -> BatchRow:
    """Return the row of the child that `name` means. With `batch`, only that batch is searched."""
    status = reader.find(name).status
    if status.batch is None:
        raise StoreError(f"child {status.id} is in no batch")
    rows = read_batch_rows(reader, status.batch)
    return next(row for row in rows if any(each.status.id == status.id for each in row.children))


def _name_some(batches: list[str]) -> str:
    named = ", ".join(map(repr, batches[:_NAMED_BATCHES])) or "no batches"
    others = len(batches) - _NAMED_BATCHES
    return f"{named} and {others:,} older" if others > 0 else named
