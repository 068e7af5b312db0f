"""One look at all the machine's processes, shared by the teardowns that wait for it."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Final

import psutil
import trio

from .._scopes import in_thread, once_per_run

MARK_VARIABLE: Final = "NURSERY_AGENTS_TREE"


class ProcessTable:
    """Making one blocks.

    Attributes:
        by_pid: Every process, zombies included.
        living: Those that are not zombies.
        offspring: By pid, its children and the members of the session that it made.
        orphans: Those whose parent has died, by the mark in their environment.
    """

    def __init__(self) -> None:
        self.by_pid: dict[int, psutil.Process] = {}
        self.living: set[psutil.Process] = set()
        self.offspring: defaultdict[int, set[psutil.Process]] = defaultdict(set)
        self.orphans: defaultdict[str | None, set[psutil.Process]] = defaultdict(set)
        # An orphan of ours goes to init, or to a subreaper among us and our ancestors.
        self._adopters = {1, os.getpid()}
        with suppress(psutil.Error):
            self._adopters.update(ancestor.pid for ancestor in psutil.Process().parents())
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                self._add(psutil.Process(pid))

    def _add(self, process: psutil.Process) -> None:
        self.by_pid[process.pid] = process
        session = os.getsid(process.pid)
        with process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE:
                self.living.add(process)
            parent = process.ppid()  # Last, because it raises if the pid has been reused.
        self.offspring[parent].add(process)
        self.offspring[session].add(process)
        if parent in self._adopters:
            self.orphans[process.environ().get(MARK_VARIABLE)].add(process)


class _Scans:
    def __init__(self) -> None:
        self.lock = trio.StrictFIFOLock()
        self.begun = 0
        self.latest: tuple[int, ProcessTable] | None = None


_scans: Final = once_per_run(_Scans)


async def read_table() -> ProcessTable:
    """A table that was begun after this call.

    Callers that wait together get the same one. With a scan each, ending all children at once
    would take time quadratic in their number.
    """
    scans = _scans()
    too_old = scans.begun
    async with scans.lock:
        if scans.latest is None or scans.latest[0] <= too_old:
            scans.begun += 1
            scans.latest = (scans.begun, await in_thread(ProcessTable))
        return scans.latest[1]
