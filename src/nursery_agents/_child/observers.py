"""Telling the program's tracing of each new child."""

from collections.abc import Callable

from .record import ChildRecord

_observers: list[Callable[[ChildRecord], None]] = []


def announce_spawn(child: ChildRecord) -> None:
    """Show a queued child to each observer, in the context of the code that has spawned it."""
    for observer in _observers:
        observer(child)
