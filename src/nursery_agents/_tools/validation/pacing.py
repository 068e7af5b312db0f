"""Running a validation in short turns, so that the event loop goes on and can cancel the work."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

import trio

from ..._util.threads import in_thread
from .patterns import NotQuickError
from .schemas import LinkedSchema
from .validation import Validation

_T = TypeVar("_T")

# Data with no more values than this is first tried without a thread. A thread would cost more than
# the work does, and a test's mock clock would jump while the thread runs.
_FEW_VALUES: Final = 2000
_QUICK_TURNS: Final = 10
_QUICK_TURN_SECONDS: Final = 0.002
# The thread returns after each turn, so that it cannot keep the GIL from the event loop.
_THREAD_TURN_SECONDS: Final = 0.01


class PacedValidator:
    """A validator for one schema, which never keeps the event loop waiting for long.

    In each method, `size` is the number of values in the data, as `count_values` gives it.
    """

    def __init__(self, schema: LinkedSchema) -> None:
        self._schema = schema

    async def find_problems(self, data: Any, size: int) -> list[str]:
        """Return the data's problems. If the quick turns do not finish, start again in a thread."""
        for problems in self._quick_turns(data, size):
            await trio.lowlevel.checkpoint()
            if problems is not None:
                return problems
        validation = Validation(self._schema, data, is_quick=False)
        while True:
            problems = await in_thread(partial(validation.advance, _THREAD_TURN_SECONDS))
            if problems is not None:
                return problems

    def find_problems_quickly(self, data: Any, size: int) -> list[str]:
        """Return the data's problems, or an empty list if the quick turns do not finish."""
        for problems in self._quick_turns(data, size):
            if problems is not None:
                return problems
        return []

    def find_problems_at_once(self, data: Any) -> list[str]:
        """Return the problems of data that has already passed a paced check as part of a whole."""
        return Validation(self._schema, data, is_quick=False).advance(math.inf) or []

    @staticmethod
    async def run_linear(work: Callable[[], _T], size: int) -> _T:
        """Run other work whose time is linear in the data, in a thread if the data is large."""
        return work() if size <= _FEW_VALUES else await in_thread(work)

    def _quick_turns(self, data: Any, size: int) -> Iterator[list[str] | None]:
        """Validate for a few short turns. Yield the problems at the end, and None before that."""
        if size > _FEW_VALUES:
            return
        validation = Validation(self._schema, data, is_quick=True)
        with suppress(NotQuickError):
            for _ in range(_QUICK_TURNS):
                yield validation.advance(_QUICK_TURN_SECONDS)
