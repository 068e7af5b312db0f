"""Choosing the children that a report is about, and telling which of them count as its tasks."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from ...store import ChildStatus, StoreError
from ...store._batch_rows import BatchRow, find_batch_name, group_into_rows
from ...store._batches import BatchChild, read_batch_child, read_launches
from ...store._reader import Reader, Row
from ...store._status import batch_with_subagents

Role: TypeAlias = Literal["task", "subagent", "superseded", "sent_back", "dropped"]


class Standing(NamedTuple):
    """How a child counts in a report.

    Attributes:
        role: "task" if the child's result stands for a row, or if the child is in no batch.
            "sent_back" if the child was given a row again and has not taken the row's place.
            "dropped" if the child stands for a row that the batch's input no longer has.
        row: The id of the child that stands for this child's row. None outside a batch.
        sent_back_by: The command that started this child, if that was `revise` or `merge`.
    """

    role: Role
    row: str | None = None
    sent_back_by: str | None = None


class Selection(NamedTuple):
    """The children of a report, in the order of queueing.

    Attributes:
        batch: The batch's whole name, or None if every child is chosen.
        not_started: How many rows of the input have no child yet.
    """

    batch: str | None
    children: list[tuple[ChildStatus, Standing]]
    not_started: int


def select(reader: Reader, name: str | None, everything: bool) -> Selection:
    """Choose a batch's children and their subagents, or every child. This blocks."""
    stored = reader.all_rows()
    statuses = sorted((row.status for row in stored), key=_queued_at)
    if not statuses:
        raise StoreError(f"the store {reader.path} has no children, so there is nothing to report")
    batch = None
    if name is not None:
        batch = find_batch_name(reader, name)
    elif not everything:
        batch = _latest_batch(statuses)
    if batch is not None:
        statuses = batch_with_subagents(statuses, batch)
    chosen = {status.id: status for status in statuses}
    if not chosen:
        raise StoreError(f"the batch {batch!r} has no children, so there is nothing to report")
    standings, not_started = _read_standings(reader, batch, stored)
    for status in chosen.values():
        if status.depth and status.parent in chosen:
            standings[status.id] = Standing("subagent")
    children = [(each, standings.get(each.id, Standing("task"))) for each in chosen.values()]
    return Selection(batch, children, not_started)


def _queued_at(status: ChildStatus) -> float:
    return status.transitions[0].at


def _latest_batch(statuses: Sequence[ChildStatus]) -> str | None:
    # Top-level children rank first. A batch that a child's Python tool started is part of that
    # child's batch, and so must not count as the latest batch.
    by_recency = sorted(statuses, key=lambda status: not status.depth)[::-1]
    return next((status.batch for status in by_recency if status.batch is not None), None)


def _read_standings(
    reader: Reader, batch: str | None, stored: Sequence[Row]
) -> tuple[dict[str, Standing], int]:
    """Return the standing of each child in `batch` or in any batch, and the rows with no child."""
    by_batch = defaultdict(list)
    replaced = {each.status.replaces for each in stored}
    for each in stored:
        if each.status.batch is not None and batch in (None, each.status.batch):
            by_batch[each.status.batch].append(_read_member(reader, each, replaced))
    launches = read_launches(reader)
    standings: dict[str, Standing] = {}
    not_started = 0
    for name, members in by_batch.items():
        launch = launches.get(name, {})
        rows = group_into_rows(members, set(launch.get("unused", ())))
        standings.update(pair for row in rows for pair in _standings_in(row))
        not_started += max(launch.get("rows", 0) - sum(not row.is_dropped for row in rows), 0)
    return standings, not_started


def _read_member(reader: Reader, stored: Row, replaced: Container[str | None]) -> BatchChild:
    """Return a child of a batch. The status alone tells the standing of a row's only child."""
    if stored.status.replaces is not None or stored.status.id in replaced:
        # One bad record must not prevent the report, and statuses link a row's children too.
        with suppress(StoreError):
            return read_batch_child(reader, stored)
    return BatchChild(stored.owner, stored.status, None, False, False, False)


def _standings_in(row: BatchRow) -> Iterator[tuple[str, Standing]]:
    for child in row.children:
        role: Role
        if child is row.current:
            role = "dropped" if row.is_dropped else "task"
        else:
            role = "superseded" if child.can_stand_for_row else "sent_back"
        sent_back_by = child.identity.sent_back_by if child.identity else None
        yield child.status.id, Standing(role, row.current.status.id, sent_back_by)
