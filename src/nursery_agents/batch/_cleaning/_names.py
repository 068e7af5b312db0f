"""Working out which unmerged work the user has named for deletion."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..._workspace.branches.our_refs import short_name
from ...store import StoreError
from ...store._batch_rows import BatchRow
from ._facts import Facts, StoredBatch


class Named(NamedTuple):
    """The children, by id, and the single refs, by whole name, that the user wants deleted."""

    children: Collection[str]
    refs: Collection[str]

    def has(self, child_id: str, ref: str) -> bool:
        return child_id in self.children or ref in self.refs


def resolve_names(names: Iterable[str], batch: StoredBatch, facts: Facts) -> Named:
    """Return what the names mean. Raises `StoreError` for a name that fits nothing, or several.

    A key, or the id of a row's current child, means all of the row's children. The start of an id
    means nothing, because a mistyped key could be such a start.
    """
    by_key = defaultdict(list)
    by_path = defaultdict(list)
    by_id: dict[str, list[str]] = {}
    for row in batch.rows:
        status = row.current.status
        by_key[status.key].append(row)
        if status.row_name is not None:
            by_path[os.path.normpath(status.row_name)].append(row)
        by_id |= {child.status.id: [child.status.id] for child in row.children}
        by_id[status.id] = [child.status.id for child in row.children]
    existing = {*batch.subagents_refs, *(ref for each in facts.found.values() for ref in each.refs)}
    by_ref_name = {name: ref for ref in existing for name in (ref, short_name(ref))}
    children: set[str] = set()
    refs = set()
    for name in names:
        rows = by_key.get(name) or by_path.get(os.path.normpath(name))
        if rows:
            children.update(by_id[_the_only(rows, name).current.status.id])
        elif name in by_id:
            children.update(by_id[name])
        elif name in by_ref_name:
            refs.add(by_ref_name[name])
        else:
            raise StoreError(
                f"{name!r} is not the key of a row of this batch, the whole id of a child, or a "
                "branch that is named after a child, so nothing was deleted"
            )
    return Named(children, refs)


def _the_only(rows: list[BatchRow], name: str) -> BatchRow:
    best = [row for row in rows if not row.is_dropped] or rows
    if len(best) > 1:
        some = ", ".join(row.current.status.id for row in best[:10])
        raise StoreError(
            f"{name!r} is ambiguous: it fits {len(best)} rows, such as {some}. Give the whole id"
        )
    return best[0]
