"""Ending the idle worker threads that trio would keep for ten seconds after its run.

trio has no public way to do so. With a trio whose cache is built otherwise, this module does
nothing, and the threads end by themselves.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import trio


class _NoMoreJobs:
    """Stands in for the lock on which a worker waits, and says at once that the wait timed out."""

    def acquire(self, timeout: float) -> bool:
        return False


def end_idle_threads() -> None:
    """End and join trio's idle workers. Any run that needs a worker later starts a new worker."""
    with suppress(AttributeError, KeyError):  # `KeyError` says that no idle worker is left.
        untyped_trio: Any = trio
        shared_cache = untyped_trio._core._thread_cache.THREAD_CACHE
        while True:
            sample = next(iter(shared_cache._idle_workers.copy()), None)
            if not all(hasattr(sample, n) for n in ("_thread", "_thread_cache", "_worker_lock")):
                return
            worker, _ = shared_cache._idle_workers.popitem()
            own_cache = type(shared_cache)()
            own_cache._idle_workers[worker] = None
            own_cache.start_thread_soon(partial(_be_last_job, worker, own_cache), lambda _: None)
            worker._thread.join(timeout=1)


def _be_last_job(worker: Any, own_cache: object) -> None:
    worker._thread_cache = own_cache  # No other run can then give the worker a job.
    worker._worker_lock = _NoMoreJobs()
