"""Children in the order of their tree, for a terminal."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, TypeVar

from .. import Child
from ..store import ChildStatus

_Node = TypeVar("_Node", Child[Any], ChildStatus)


def as_tree(children: Collection[_Node]) -> list[tuple[str, _Node]]:
    """Each after its parent and otherwise in order, with what stands before its name."""
    ids = {child.id for child in children}
    below = defaultdict(list)
    for child in children:
        below[child.parent if child.parent in ids else None].append(child)
    tree, pending = [], [(0, child) for child in reversed(below[None])]
    while pending:
        level, child = pending.pop()
        tree.append(("│ " * (level - 1) + "└ " if level else "", child))
        pending += [(level + 1, each) for each in reversed(below[child.id])]
    return tree
