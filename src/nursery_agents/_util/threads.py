"""Running blocking work in a thread."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from .trio_run import require_trio

_T = TypeVar("_T")


async def in_thread(function: Callable[[], _T]) -> _T:
    """Run blocking work in a thread, without queueing behind the application's own threads."""
    require_trio("this function")  # For a `Store`, this is the first step that needs trio.
    with threads_as_resource():
        return await trio.to_thread.run_sync(function, limiter=trio.CapacityLimiter(1))


@contextmanager
def threads_as_resource() -> Iterator[None]:
    """Turn a failure to start a thread into an `OSError`, like a failure to start a process."""
    try:
        yield
    except RuntimeError as error:
        if str(error) != "can't start new thread":
            raise
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from error
