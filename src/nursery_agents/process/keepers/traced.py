"""The tree of a keeper that gets no orphans: what can be traced to the child from outside."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import psutil

from . import adopted, system
from .tree import Process, Tree


class TracedTree(Tree):
    """Members are the children of members, their sessions, and orphans with the child's TMPDIR.

    Each of these can only be inherited, as the leader starts a session of its own and the folder
    has a random name.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder + os.sep
        self._members: dict[Process, int] = {}  # With the pid of its parent.
        self._watch: int | None = None

    def identify(self, pid: int) -> Process:
        try:
            return _identify(psutil.Process(pid))
        except psutil.Error:
            return Process(pid, 0)

    def add(self, pid: int) -> None:
        self._members[self.identify(pid)] = os.getpid()

    def survey(self, *, just_reaped: int | None = None) -> None:
        table = _Table()
        pending = [known for known in (self.leader, *self._members) if known in table.places]
        pending += (orphan for orphan in table.orphans() if self._has_our_folder(orphan))
        # Only now: later, its pid may have gone to a stranger who made a session and died.
        if just_reaped is not None and not psutil.pid_exists(just_reaped):
            pending += table.sessions[just_reaped]
        self._members = {}
        while pending:
            if (process := pending.pop()) not in self._members:
                self._members[process], session = table.places[process]
                pending += table.sessions.pop(session, ())
                pending += table.children[process.pid]

    def find(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        children = defaultdict(list)
        for process, parent in self._members.items():
            children[parent].append(process)
        pids = {process.pid for process in self._members}
        found = [p for p, parent in self._members.items() if parent not in pids and not skip(p)]
        for process in found:  # It grows as it is read.
            found += (child for child in children[process.pid] if not skip(child))
        return found

    def is_empty(self) -> bool:
        if self._watch is not None:
            os.close(self._watch)
            self._watch = None
        while True:
            self.survey()
            if not self._members:
                return True
            with suppress(ProcessLookupError):
                # Any one will do, as the tree is not empty before that one has gone.
                self._watch = system.watch_exit(next(iter(self._members)).pid)
                return False

    def exit_watch(self) -> int | None:
        return self._watch

    def _has_our_folder(self, process: Process) -> bool:
        with suppress(psutil.Error, OSError):
            return psutil.Process(process.pid).environ().get("TMPDIR", "").startswith(self._folder)
        return False


def _identify(process: psutil.Process) -> Process:
    if sys.platform == "linux":  # As a lost keeper would have named its leader.
        return adopted.identify(process.pid)
    # The hash is of pid and start time. Unlike `create_time`, it holds when the clock is set.
    return Process(process.pid, hash(process))


class _Table:
    """All living processes, apart from those in the keeper's own session."""

    def __init__(self) -> None:
        self.places: dict[Process, tuple[int, int]] = {}  # Its parent and its session.
        self.children: defaultdict[int, list[Process]] = defaultdict(list)
        self.sessions: defaultdict[int, list[Process]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                self._add(psutil.Process(pid))

    def orphans(self) -> list[Process]:
        adopters = {1}
        with suppress(psutil.Error):  # Where there are subreapers, one above us gets them.
            adopters.update(ancestor.pid for ancestor in psutil.Process().parents())
        return [process for adopter in adopters for process in self.children[adopter]]

    def _add(self, found: psutil.Process) -> None:
        session = os.getsid(found.pid)
        with found.oneshot():
            if session == os.getsid(0) or found.status() == psutil.STATUS_ZOMBIE:
                return
            process = _identify(found)
            parent = found.ppid()  # Last, because it raises if the pid has been reused.
        self.places[process] = (parent, session)
        self.children[parent].append(process)
        self.sessions[session].append(process)
