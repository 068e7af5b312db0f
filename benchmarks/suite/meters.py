"""Measuring the time, CPU and memory of a whole process tree. Linux only."""

import os
import resource
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_TICK = 0.01


def cpu_with_reaped():
    """Return the CPU seconds of this process and of the descendants that have been reaped."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def stopwatch():
    """Yield a dict that gets the block's `seconds`, and the `cpu` of this process's tree.

    `own_cpu` is this process's part. A process counts once it is reaped. A probe adopts orphans,
    and the block's end waits for them.
    """
    figures = {}
    began = time.perf_counter()
    cpu = cpu_with_reaped()
    own_cpu = time.process_time()
    yield figures
    with suppress(ChildProcessError):
        while True:
            os.wait()
    figures.update(seconds=time.perf_counter() - began, cpu=cpu_with_reaped() - cpu)
    figures["own_cpu"] = time.process_time() - own_cpu


def tree(pid):
    """Return a process and all its descendants."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def pss(processes):
    """Return the proportional set size in bytes, in which processes split each shared page."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def time_on_a_core(processes):
    """Return CPU seconds from the scheduler's nanoseconds, since clock ticks would round to 0."""
    total = 0
    for process in processes:
        for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                total += int(path.read_text().split()[0])
    return total / 1e9


class Stalls:
    """A meter of how long an event loop keeps a 10 ms timer waiting.

    On busy cores a stall includes the wait for a core. `stall_cpu` is the most of one stall that
    the loop's own thread can have spent computing.
    """

    def __init__(self):
        self.figures = {"stall": 0.0, "stall_cpu": 0.0}

    async def watch(self, sleep):
        while True:
            began = time.perf_counter()
            cpu = time.thread_time()
            await sleep(_TICK)
            late = time.perf_counter() - began - _TICK
            latest = {"stall": late, "stall_cpu": min(late, time.thread_time() - cpu)}
            self.figures = {name: max(latest[name], self.figures[name]) for name in latest}
