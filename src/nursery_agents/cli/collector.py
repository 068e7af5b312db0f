"""Sparing Python's garbage collector the many objects that a command keeps for a batch's rows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collector() -> Iterator[None]:
    """Pause the garbage collector, for work that keeps very many objects and makes few cycles."""
    gc.disable()
    try:
        yield
    finally:
        # This pair moves all objects into the oldest generation, which is seldom scanned.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
