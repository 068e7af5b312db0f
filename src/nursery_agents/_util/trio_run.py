"""What belongs to one call of `trio.run`."""

from collections.abc import Callable
from typing import TypeVar

import trio

_T = TypeVar("_T")


def once_per_run(make: Callable[[], _T]) -> Callable[[], _T]:
    """Cache a function's value as `functools.cache` does, but anew for each `trio.run`."""
    variable = trio.lowlevel.RunVar[_T](make.__name__)

    def get() -> _T:
        try:
            return variable.get()
        except LookupError:
            variable.set(make())
            return variable.get()

    return get


def require_trio(name: str) -> None:
    """Raise `RuntimeError` outside `trio.run`.

    Call this before changing any state, since trio's own error would come halfway through.
    """
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError(
            f"{name} must be called inside trio.run(), or from a thread through trio.from_thread. "
            "Under asyncio use nursery_agents.aio, and in blocking code nursery_agents.sync"
        )
