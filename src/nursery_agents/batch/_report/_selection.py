"""Choosing the children that a report is about."""

from pathlib import Path
from typing import Final

from ...store import ChildStatus, StoreError

_NAMED_BATCHES: Final = 5


def select(
    children: list[ChildStatus], name: str | None, everything: bool, store: Path
) -> tuple[str | None, list[ChildStatus]]:
    """Return a batch's whole name, and its children and their subagents in the order of queueing.

    The name is None if every child is chosen. `store` is only for the text of a `StoreError`.
    """
    if not children:
        raise StoreError(f"the store {store} has no children, so there is nothing to report")
    children = sorted(children, key=lambda child: child.transitions[0].at)
    # Top-level children rank first. A batch that a child's Python tool started is part of that
    # child's batch, and so must not count as the latest batch.
    by_recency = sorted(children, key=lambda child: not child.depth)[::-1]
    latest_first = [*dict.fromkeys(child.batch for child in by_recency if child.batch is not None)]
    if name is not None:
        batch = _find(name, latest_first, store)
    elif latest_first and not everything:
        batch = latest_first[0]
    else:
        return None, children
    chosen: dict[str | None, ChildStatus] = {}
    for child in children:
        if child.batch == batch or (child.depth and child.parent in chosen):
            chosen[child.id] = child
    return batch, [*chosen.values()]


def _find(name: str, batches: list[str], store: Path) -> str:
    """Return the batch called `name`, or else the only batch whose name starts with `name`."""
    if name in batches:
        return name
    fitting = [batch for batch in batches if batch.startswith(name)]
    if len(fitting) > 1:
        raise StoreError(f"{name!r} is ambiguous: it fits the batches {_name_some(fitting)}")
    if not fitting:
        raise StoreError(f"no batch {name!r} in the store {store}, which has {_name_some(batches)}")
    return fitting[0]


def _name_some(batches: list[str]) -> str:
    named = ", ".join(map(repr, batches[:_NAMED_BATCHES])) or "no batches"
    others = len(batches) - _NAMED_BATCHES
    return f"{named} and {others:,} older" if others > 0 else named
