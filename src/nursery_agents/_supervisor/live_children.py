"""The children of a supervisor that have no result yet."""

from collections.abc import Iterator
from typing import Any

from .._child.block_events import BlockEvents
from .._child.handle import Child
from .._child.record import ChildRecord
from .._values.usage import Usage
from .grouping import Grouping


class LiveChildren:
    """The live children with their handles, and the moment at which remote children are let go.

    Attributes:
        has_body_ended: The body of the supervisor's block has ended.
    """

    def __init__(self, all_events: BlockEvents) -> None:
        self.has_body_ended = False
        self._all_events = all_events
        self._records: dict[str, ChildRecord] = {}
        self._handles: dict[str, Child[Any]] = {}
        self._groupings: dict[ChildRecord, Grouping] = {}
        self._running_here: set[ChildRecord] = set()
        self._to_let_go: set[ChildRecord] = set()
        self._finished_usage = Usage()

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[ChildRecord]:
        return iter(self._records.values())

    @property
    def handles(self) -> tuple[Child[Any], ...]:
        return tuple(self._handles.values())

    @property
    def usage(self) -> Usage:
        """The total of live and finished children. A parent's usage includes its subagents'."""
        top_level = (child for child in self if child.parent is None)
        return sum((child.spending.usage for child in top_level), self._finished_usage)

    def find(self, child_id: str) -> ChildRecord | None:
        return self._records.get(child_id)

    def handle_of(self, child: ChildRecord) -> Child[Any]:
        return self._handles[child.id]

    def grouping_of(self, child: ChildRecord) -> Grouping:
        return self._groupings[child]

    def add(self, child: ChildRecord, grouping: Grouping) -> None:
        self._groupings[child] = grouping
        self._records[child.id] = child
        self._handles[child.id] = Child(child)
        self._running_here.add(child)
        for block in self._blocks_of(child):
            block.add(child)
        child.on_finish(self._forget)

    def announce(self, child: ChildRecord) -> None:
        """Have the subscribers of the supervisor and of the child's groups told of the child."""
        for block in self._blocks_of(child):
            block.follow(child)

    def note_remote(self, child: ChildRecord) -> None:
        """Note that another supervisor runs the child, so that the block need not wait for it."""
        self._running_here.remove(child)
        self._to_let_go.add(child)
        self._let_go_if_all_are_remote()

    def end_body(self) -> None:
        self.has_body_ended = True
        self._let_go_if_all_are_remote()

    def _blocks_of(self, child: ChildRecord) -> tuple[BlockEvents, ...]:
        return (self._all_events, *self._groupings[child].blocks)

    def _forget(self, child: ChildRecord) -> None:
        for block in self._blocks_of(child):
            block.remove(child)
        del self._records[child.id], self._groupings[child]
        handle = self._handles.pop(child.id)
        if child.parent is None and not (child.result and child.result.resumed):
            self._finished_usage += handle.usage
        self._running_here.discard(child)
        self._to_let_go.discard(child)
        self._let_go_if_all_are_remote()

    def _let_go_if_all_are_remote(self) -> None:
        """Until then, the slots and sessions of remote children hold back the queued children."""
        if self.has_body_ended and not self._running_here:
            while self._to_let_go:
                self._to_let_go.pop().leave("parent")
