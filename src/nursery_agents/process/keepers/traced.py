"""The tree of a keeper that gets no orphans: what can be traced to the child from outside."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Final

import psutil

from . import adopted, system
from .shells import Shells
from .tree import Process, Tree

_MAX_LOOKS: Final = 100  # A process that keeps forking must not keep the keeper from its orders.
_MAX_LISTINGS: Final = 5
_MAX_WATCHES: Final = 64  # A process may have as few as 256 descriptors.


class TracedTree(Tree):
    """Members are the children of members, their sessions, and orphans with the child's TMPDIR.

    Each of these can only be inherited, as the leader starts a session of its own and the folder
    has a random name. The number of a session cannot be reused while any process is in it. So one
    member of each session is watched, and the session is looked at again as soon as that exits.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder + os.sep
        self._members_file = os.path.join(folder, "members")  # For a keeper that takes over.
        self._members: dict[Process, int] = {}  # With the pid of its parent.
        with suppress(OSError, ValueError, TypeError), open(self._members_file) as file:
            self._members = {Process(*map(int, line.split())): 0 for line in file}
        self._watches: dict[int, tuple[Process, int]] = {}  # A member and its watch, by session.
        self._shells = Shells(folder)

    def identify(self, pid: int) -> Process:
        try:
            return _identify(psutil.Process(pid))
        except psutil.Error:
            return Process(pid, 0)

    def add(self, pid: int) -> None:
        self._members[self.identify(pid)] = os.getpid()
        self._write_members()

    def environment(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        return self._shells.environment(env)

    def watches(self) -> list[int]:
        return [*self._shells.watches(), *(watch for _, watch in self._watches.values())]

    def notice(self, readable: list[int]) -> None:
        # Most shells have no session of their own, or leave nothing in it.
        shells = self._shells.take_news()
        if shells and not shells.isdisjoint(_all_sessions()):
            self._survey(shells)
        elif any(watch in readable for _, watch in self._watches.values()):
            self._survey(set())

    def survey(self, *, just_reaped: int | None = None) -> None:
        self._survey({*self._shells.take_news(), *filter(None, [just_reaped])})

    def _survey(self, sessions: set[int]) -> None:
        for _ in range(_MAX_LOOKS):
            if not (sessions := self._look(sessions)):
                break

    def _look(self, sessions: set[int]) -> set[int]:
        """`sessions` had a member a moment ago. Return those whose member has exited meanwhile."""
        table = _Table()
        pending = [known for known in (self.leader, *self._members) if known in table.places]
        pending += (orphan for orphan in table.orphans() if self._has_our_folder(orphan))
        ended = {number for number, (each, _) in self._watches.items() if each not in table.places}
        # Only now: later, such a number may have gone to a stranger who made a session and died.
        for session in (sessions | ended) - {process.pid for process in table.places}:
            pending += table.sessions[session]
        self._members = {}
        witnesses: dict[int, Process] = {}
        while pending:
            if (process := pending.pop()) not in self._members:
                self._members[process], session = table.places[process]
                if session not in witnesses or process.pid == session:  # A leader cannot leave.
                    witnesses[session] = process
                pending += table.sessions.pop(session, ())
                pending += table.children[process.pid]
        self._write_members()
        return self._watch(witnesses)

    def _write_members(self) -> None:
        with suppress(OSError):
            with open(f"{self._members_file}.draft", "w") as file:
                file.writelines(f"{pid} {birth}\n" for pid, birth in self._members)
            os.replace(file.name, self._members_file)

    def _watch(self, witnesses: dict[int, Process]) -> set[int]:
        for _, watch in self._watches.values():
            os.close(watch)
        self._watches, unwatched = {}, set()
        for session, process in islice(witnesses.items(), _MAX_WATCHES):
            try:
                if (opened := system.watch_exit(process.pid)) is not None:
                    self._watches[session] = (process, opened)
            except ProcessLookupError:
                unwatched.add(session)
        return unwatched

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
        self.survey()
        return not self._members

    def _has_our_folder(self, process: Process) -> bool:
        with suppress(psutil.Error, OSError):
            return psutil.Process(process.pid).environ().get("TMPDIR", "").startswith(self._folder)
        return False


def _identify(process: psutil.Process) -> Process:
    if sys.platform == "linux":  # As a lost keeper would have named its leader.
        return adopted.identify(process.pid)
    # The hash is of pid and start time. Unlike `create_time`, it holds when the clock is set.
    return Process(process.pid, hash(process))


def _all_pids() -> Iterator[int]:
    """Also the children of a process that forks and exits before the caller has looked at it."""
    seen: set[int] = set()
    for _ in range(_MAX_LISTINGS):
        if not (new := sorted(set(psutil.pids()) - seen)):
            return
        seen.update(new)
        yield from new


def _all_sessions() -> Iterator[int]:
    for pid in _all_pids():
        with suppress(ProcessLookupError, PermissionError):
            yield os.getsid(pid)


class _Table:
    """All living processes, apart from those in the keeper's own session."""

    def __init__(self) -> None:
        self.places: dict[Process, tuple[int, int]] = {}  # Its parent and its session.
        self.children: defaultdict[int, list[Process]] = defaultdict(list)
        self.sessions: defaultdict[int, list[Process]] = defaultdict(list)
        for pid in _all_pids():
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
