"""The attributes and plain methods that are the same in both fronts.

A value that may change is read on the engine, so that it is never seen in the middle of a step.
"""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._child.handle import Child
from .._child.progress import ToolCall
from .._supervisor.group import Group
from .._supervisor.map_results import Results, Stop
from .._supervisor.supervisor import Supervisor
from .._util.public import public_in
from .._values.lifecycle import State, Transition
from .._values.result import Result
from .._values.task import AnswerT, Task
from .._values.usage import Usage
from ..store import Store
from .reader import Reader

_T = TypeVar("_T", bound=Callable[..., object])
_U = TypeVar("_U")


def front_of(original: object, module: str) -> Callable[[_T], _T]:
    """Make a class or a function public in a front, with the docstrings of its trio original."""

    def decorate(front: _T) -> _T:
        front.__doc__ = front.__doc__ or original.__doc__
        if inspect.isclass(front):
            for name in dir(front):
                member = getattr(front, name, None)
                is_documentable = inspect.isfunction(member) or isinstance(member, property)
                if is_documentable and not name.startswith("_") and member.__doc__ is None:
                    member.__doc__ = getattr(original, name).__doc__
        return public_in(module)(front)

    return decorate


class View(ABC):
    @abstractmethod
    def _call_now(self, function: Callable[[], _U]) -> _U:
        """Call a plain function on the engine, in the way of this front."""


class ChildView(View, Generic[AnswerT]):
    def __init__(self, child: Child[AnswerT]) -> None:
        self._child = child

    def __repr__(self) -> str:
        # A log handler asks for this under its lock, for which the engine may be waiting.
        return repr(self._child)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChildView) and other._child is self._child

    def __hash__(self) -> int:
        return hash(self._child)

    @property
    def id(self) -> str:
        return self._child.id

    @property
    def task(self) -> Task[AnswerT]:
        return self._child.task

    @property
    def parent(self) -> str | None:
        return self._child.parent

    @property
    def result(self) -> Result[AnswerT] | None:
        return self._call_now(lambda: self._child.result)

    @property
    def state(self) -> State:
        return self._call_now(lambda: self._child.state)

    @property
    def transitions(self) -> tuple[Transition, ...]:
        return self._call_now(lambda: self._child.transitions)

    @property
    def pid(self) -> int | None:
        return self._call_now(lambda: self._child.pid)

    @property
    def usage(self) -> Usage:
        return self._call_now(lambda: self._child.usage)

    @property
    def status(self) -> str:
        return self._call_now(lambda: self._child.status)

    @property
    def preview(self) -> str:
        return self._call_now(lambda: self._child.preview)

    @property
    def tool_calls(self) -> Mapping[str, ToolCall]:
        return self._call_now(lambda: self._child.tool_calls)

    @property
    def last_event_type(self) -> str:
        return self._call_now(lambda: self._child.last_event_type)

    @property
    def last_event_at(self) -> float:
        return self._call_now(lambda: self._child.last_event_at)

    def cancel(self, initiator: str = "user") -> None:
        self._call_now(lambda: self._child.cancel(initiator))


class GroupView(View):
    def __init__(self, group: Group) -> None:
        self._group = group

    def __repr__(self) -> str:
        return repr(self._group)

    @property
    def name(self) -> str:
        return self._group.name

    @property
    def usage(self) -> Usage:
        return self._call_now(lambda: self._group.usage)


class SupervisorView(View):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    @property
    def usage(self) -> Usage:
        return self._call_now(lambda: self._supervisor.usage)

    def shutdown(self, initiator: str = "shutdown") -> None:
        self._call_now(lambda: self._supervisor.shutdown(initiator))

    def kill(self, initiator: str = "shutdown") -> None:
        self._call_now(lambda: self._supervisor.kill(initiator))


class ResultsView(View):
    def __init__(self, results: Results[Any]) -> None:
        self._results = results

    def _move_ready_result(self, reader: Reader[Result[Any]]) -> None:
        """Give the reader a result that needs no waiting, which costs less than a `fetch`."""
        queue = self._results._queue

        def move() -> None:
            result = queue.take_ready()
            if result is not None:
                reader.ready.append(result)

        if queue.has_ready and not reader.ready:
            self._call_now(move)

    @property
    def stopped(self) -> Stop | None:
        return self._call_now(lambda: self._results.stopped)


class StoreView:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._store = Store(path)

    def __repr__(self) -> str:
        return repr(self._store)

    def __fspath__(self) -> str:
        return os.fspath(self._store)

    @property
    def path(self) -> Path:
        """The store's path, made absolute."""
        return self._store.path
