"""Reading which row of a batch a stored child belongs to. Everything here may block."""

from collections.abc import Collection
from typing import Any

import attrs

from .._values.identity import Membership
from .._values.result import Result
from ._batch_rows import read_batch_rows
from ._batches import read_children
from ._decoding import decode_identity
from ._reader import Reader


def read_successors_membership(reader: Reader, child_id: str, sent_back_by: str) -> Membership:
    """Return what to store a child under that goes on with the row of the child `child_id`."""
    status = reader.status(child_id)
    query = "SELECT identity FROM identities WHERE child = ?"
    row = reader.execute(query, [child_id]).fetchone()
    if status is None or row is None:
        return Membership()
    identity = reader.decode(row[0], decode_identity)
    identity = attrs.evolve(
        identity, is_in_streak=False, is_withdrawn=False, sent_back_by=sent_back_by
    )
    return Membership(status.batch, status.fingerprint, child_id, identity)


def read_resolutions(reader: Reader, child_ids: Collection[str]) -> dict[str, Result[Any]]:
    """Return the last result to which merges have brought each child's work, where they have."""
    successors = {
        child.status.replaces: child.status.id
        for batch in _batches_of(reader, child_ids)
        for child in read_children(reader, batch)
        if child.is_resolution and child.can_stand_for_row and child.has_result
    }
    found = {}
    for child_id in filter(successors.get, child_ids):
        latest = child_id
        while latest in successors:
            latest = successors[latest]
        result = reader.result(latest)
        if result is not None:
            found[child_id] = result
    return found


def read_children_of_same_rows(reader: Reader, child_ids: Collection[str]) -> dict[str, list[str]]:
    """Return the ids of all children of a row, by each of them, for the batches of `child_ids`."""
    batches = _batches_of(reader, child_ids)
    rows = (row for batch in batches for row in read_batch_rows(reader, batch))
    groups = ([child.status.id for child in row.children] for row in rows)
    return {child_id: group for group in groups for child_id in group}


def _batches_of(reader: Reader, child_ids: Collection[str]) -> set[str]:
    statuses = filter(None, map(reader.status, child_ids))
    return {status.batch for status in statuses if status.batch is not None}
