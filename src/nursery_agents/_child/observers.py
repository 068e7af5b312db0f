"""Telling the program's tracing of each new child, and of the steps that have no event."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from .record import ChildRecord


class Observer(Protocol):
    """Follows one child until that child has its result. No method may raise."""

    def note_model_call(self, model: str) -> None:
        """Note that the agent has been let go to call the model with this `provider/id`."""

    def serving(self, call_id: str | None) -> AbstractContextManager[object]:
        """Return the block in which the supervisor serves a tool call, or else the whole child."""


_make_observer: Callable[[ChildRecord], Observer] | None = None
_observers: dict[ChildRecord, Observer] = {}


def set_observer_factory(make_observer: Callable[[ChildRecord], Observer] | None) -> None:
    """Have each child that is spawned from now on observed, or with None no such child."""
    global _make_observer
    _make_observer = make_observer


def announce_spawn(child: ChildRecord) -> None:
    """Give a queued child its observer, in the context of the code that has spawned the child."""
    make_observer = _make_observer
    if make_observer is not None:
        _observers[child] = make_observer(child)
        child.on_finish(_forget)


def announce_model_call(child: ChildRecord, model: str) -> None:
    if child in _observers:
        _observers[child].note_model_call(model)


def serving(child: ChildRecord, call_id: str | None) -> AbstractContextManager[object]:
    """Return the block for the user's code and the subagents of a call, as in `Observer`."""
    return _observers[child].serving(call_id) if child in _observers else nullcontext()


def _forget(child: ChildRecord) -> None:
    del _observers[child]
