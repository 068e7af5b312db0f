"""Putting children in the order of their tree, with each subagent under its parent."""

from collections import defaultdict
from collections.abc import Collection
from typing import Protocol, TypeVar


class _HasParent(Protocol):
    """A `Child` or a `ChildStatus`."""

    @property
    def id(self) -> str: ...

    @property
    def parent(self) -> str | None: ...


_Node = TypeVar("_Node", bound=_HasParent)


def as_tree(children: Collection[_Node]) -> list[tuple[str, _Node]]:
    """Return pairs of an indent, which draws the tree, and a child.

    Each child follows its parent. Siblings keep their order.
    """
    ids = {child.id for child in children}
    below = defaultdict(list)
    for child in children:
        below[child.parent if child.parent in ids else None].append(child)
    tree = []
    pending = [(0, child) for child in reversed(below[None])]
    while pending:
        level, child = pending.pop()
        tree.append(("│ " * (level - 1) + "└ " if level else "", child))
        pending += [(level + 1, each) for each in reversed(below[child.id])]
    return tree
