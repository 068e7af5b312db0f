"""Finds a child's processes on Linux, where a subreaper adopts every orphan below it."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from .tree import Process, Tree


class _Stat(NamedTuple):
    """The fields of /proc/PID/stat that a search needs."""

    process: Process
    parent: int
    is_dead: bool


class AdoptedTree(Tree):
    """All descendants of this process, which is a subreaper, however they fork or detach.

    Args:
        apart_from: The pids of children to leave out, together with their descendants.
    """

    def __init__(self, apart_from: Container[int] = ()) -> None:
        self._apart_from = apart_from

    def identify(self, pid: int) -> Process:
        return identify(pid)

    def find(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        children_of = _child_lister()
        pending = deque(map(identify, self._children(children_of)))
        found: dict[Process, None] = {}  # This is an ordered set, with parents first.
        while pending:
            process = pending.popleft()
            if skip(process):
                continue
            stats = [_stat(pid) for pid in children_of(process.pid)]
            # This is read last. If the process still has its pid, those children were its own.
            latest = _stat(process.pid)
            if latest is not None and latest.process == process:
                pending += (stat.process for stat in stats if stat and stat.parent == process.pid)
                if not latest.is_dead:
                    found[process] = None
            elif not process.birth:  # `hidepid` hides it, but it is a child that is not reaped.
                found[process] = None
        return list(found)

    def is_empty(self) -> bool:
        # Every member is our child or is below our child, and a child stays until it is reaped.
        if self._apart_from:
            return not self._children(_child_lister())
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return True
        return False

    def _children(self, children_of: Callable[[int], list[int]]) -> list[int]:
        return [pid for pid in children_of(os.getpid()) if pid not in self._apart_from]


def identify(pid: int) -> Process:
    """Return the process that has `pid` now. Its birth is 0 if it is gone or hidden."""
    stat = _stat(pid)
    return Process(pid, 0) if stat is None else stat.process


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _stat(pid: int) -> _Stat | None:
    # See proc_pid_stat(5). The name before these fields may have any character in it.
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    state = fields[0]
    parent = int(fields[1])
    threads = int(fields[17])
    started = int(fields[19])
    # A process whose first thread has exited looks like a zombie, yet its other threads run on.
    return _Stat(Process(pid, started), parent, is_dead=state in b"ZX" and threads <= 1)


def _child_lister() -> Callable[[int], list[int]]:
    """Return a function that lists the children of a pid, for use in one search."""
    if os.path.exists("/proc/thread-self/children"):
        return _read_children
    # The kernel was built without CONFIG_PROC_CHILDREN, so the whole process table is read.
    children = defaultdict(list)
    for name in os.listdir("/proc"):
        stat = _stat(int(name)) if name.isdigit() else None
        if stat is not None:
            children[stat.parent].append(stat.process.pid)
    return children.__getitem__


def _read_children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return children
