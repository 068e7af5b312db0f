"""Remembering the task behind a result, so that a merge can send the result back to its agent."""

import weakref
from typing import Any

import trio

from .._values.result import Result
from .._values.task import Task


class TasksOfResults(trio.abc.AsyncResource):
    """The tasks of a supervisor's results from worktrees, with the functions and secrets in them.

    A task is forgotten with its result, so a long-lived supervisor holds no more than its user.
    """

    def __init__(self) -> None:
        self._tasks: dict[int, Task[Any]] = {}

    def remember(self, result: Result[Any], task: Task[Any]) -> None:
        self._tasks[id(result)] = task
        weakref.finalize(result, self._tasks.pop, id(result), None).atexit = False

    def recall(self, result: Result[Any]) -> Task[Any] | None:
        return self._tasks.get(id(result))

    async def aclose(self) -> None:
        self._tasks.clear()
