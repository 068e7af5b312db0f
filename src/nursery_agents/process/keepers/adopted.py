"""The tree of a Linux child subreaper: all its descendants, however they fork or detach."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from .tree import Process, Tree


class _Stat(NamedTuple):
    process: Process
    parent: int
    is_dead: bool


class AdoptedTree(Tree):
    def __init__(self, apart_from: Container[int] = ()) -> None:
        """`apart_from` has the pids of children that are not members, nor is what is below them."""
        self._apart_from = apart_from

    def identify(self, pid: int) -> Process:
        return identify(pid)

    def find(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        children_of = _child_lister()
        pending = deque(map(identify, self._children(children_of)))
        found: dict[Process, None] = {}  # A set, with parents first.
        while pending:
            if skip(process := pending.popleft()):
                continue
            stats = [_stat(pid) for pid in children_of(process.pid)]
            # Asked last: if the pid is still this process's, then those children are too.
            if (latest := _stat(process.pid)) and latest.process == process:
                pending += (stat.process for stat in stats if stat and stat.parent == process.pid)
                if not latest.is_dead:
                    found[process] = None
            elif not process.birth:  # Hidden by `hidepid`, but a child that we have not reaped.
                found[process] = None
        return list(found)

    def is_empty(self) -> bool:
        # Every member is a child of ours or below one, and a child stays until it is reaped.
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
    return stat.process if (stat := _stat(pid)) else Process(pid, 0)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _stat(pid: int) -> _Stat | None:
    # See proc_pid_stat(5). The name before these fields may have any character in it.
    if not (fields := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()):
        return None
    state, parent, threads, started = fields[0], int(fields[1]), int(fields[17]), int(fields[19])
    # A process whose first thread has exited looks like a zombie, yet its others run on.
    return _Stat(Process(pid, started), parent, is_dead=state in b"ZX" and threads <= 1)


def _child_lister() -> Callable[[int], list[int]]:
    if os.path.exists("/proc/thread-self/children"):
        return _read_children
    # A kernel built without CONFIG_PROC_CHILDREN.
    children = defaultdict(list)
    for name in os.listdir("/proc"):
        if name.isdigit() and (stat := _stat(int(name))):
            children[stat.parent].append(stat.process.pid)
    return children.__getitem__


def _read_children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return children
