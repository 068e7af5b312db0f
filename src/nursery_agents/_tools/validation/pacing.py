"""Running a validation so that the event loop goes on, and so that it can be cancelled."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

import trio

from ..._util.scopes import in_thread
from .patterns import NotQuickError
from .schemas import LinkedSchema
from .validation import Validation

_T = TypeVar("_T")

# Data with no more values than this is tried without a thread, which would cost more than the
# work does, and during which a test's mock clock would jump.
_FEW_VALUES: Final = 2000
_QUICK_TURNS: Final = 10
_QUICK_TURN_SECONDS: Final = 0.002
# A thread hands back after each turn, so that it cannot keep the GIL from the event loop.
_THREAD_TURN_SECONDS: Final = 0.01


async def find_problems(schema: LinkedSchema, data: Any, values: int) -> list[str]:
    """`values` is the number of values in `data`."""
    if values <= _FEW_VALUES:
        validation = Validation(schema, data, is_quick=True)
        with suppress(NotQuickError):
            for _ in range(_QUICK_TURNS):
                await trio.lowlevel.checkpoint()
                if (problems := validation.advance(_QUICK_TURN_SECONDS)) is not None:
                    return problems
    validation = Validation(schema, data, is_quick=False)
    while True:
        problems = await in_thread(partial(validation.advance, _THREAD_TURN_SECONDS))
        if problems is not None:
            return problems


def find_problems_now(schema: LinkedSchema, data: Any, values: int) -> list[str]:
    """The problems, or none if finding them takes more than a moment."""
    if values <= _FEW_VALUES:
        validation = Validation(schema, data, is_quick=True)
        with suppress(NotQuickError):
            for _ in range(_QUICK_TURNS):
                if (problems := validation.advance(_QUICK_TURN_SECONDS)) is not None:
                    return problems
    return []


async def run_linear(work: Callable[[], _T], values: int) -> _T:
    """Run work that takes a moment for each of so many values."""
    return work() if values <= _FEW_VALUES else await in_thread(work)
