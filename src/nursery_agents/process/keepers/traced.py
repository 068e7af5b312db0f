"""Finds a child's processes in the process table, for a keeper that gets no orphans."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Final

import psutil

from . import adopted, system
from .shells import ShellReports
from .tree import Process, Tree

_MAX_SCANS: Final = 100  # A process that keeps forking must not keep the keeper from its orders.
_MAX_LISTINGS: Final = 5
_MAX_WATCHES: Final = 64  # A process may have as few as 256 descriptors.


class TracedTree(Tree):
    """The processes that can be traced to a child by their parent, their session or their TMPDIR.

    A process is a member if its parent is a member, if it shares a session with a member, or if it
    is an orphan whose TMPDIR is in the child's folder. A stranger has none of these marks, because
    the leader starts a session of its own and the folder has a random name.

    The number of a session cannot be reused while any process is in the session. So one member of
    each session is watched, and the session is scanned again as soon as that member exits.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder + os.sep
        # The file passes the members on to a keeper that takes over from this one.
        self._members_file = os.path.join(folder, "members")
        self._members: dict[Process, int] = {}  # The pid of each member's parent.
        with suppress(OSError, ValueError, TypeError), open(self._members_file) as file:
            self._members = {Process(*map(int, line.split())): 0 for line in file}
        self._watches: dict[int, tuple[Process, int]] = {}  # A member and its watch, by session.
        self._shells = ShellReports(folder)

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

    def handle_readable(self, readable: list[int]) -> None:
        # Most shells have no session of their own, or leave nothing in it.
        shells = self._shells.take_pids()
        if shells and not shells.isdisjoint(_all_sessions()):
            self._survey(shells)
        elif any(watch in readable for _, watch in self._watches.values()):
            self._survey(set())

    def survey(self, *, just_reaped: int | None = None) -> None:
        sessions = self._shells.take_pids()
        if just_reaped is not None:
            sessions.add(just_reaped)
        self._survey(sessions)

    def _survey(self, sessions: set[int]) -> None:
        for _ in range(_MAX_SCANS):
            sessions = self._scan(sessions)
            if not sessions:
                break

    def _scan(self, sessions: set[int]) -> set[int]:
        """Find the members anew, given the `sessions` that had a member a moment ago.

        Return the sessions to scan again, because the member to watch exited during this scan.
        """
        table = _ProcessTable()
        living = table.parent_and_session
        known = (self.leader, *self.first_processes, *self._members)
        pending = [process for process in known if process in living]
        pending += (orphan for orphan in table.orphans() if self._has_our_folder(orphan))
        ended = {number for number, (each, _) in self._watches.items() if each not in living}
        # These numbers are trusted only in this scan. Later, one may have been reused by a stranger
        # who made a session and died.
        for session in (sessions | ended) - {process.pid for process in living}:
            pending += table.sessions[session]
        self._members = {}
        to_watch: dict[int, Process] = {}
        while pending:
            process = pending.pop()
            if process not in self._members:
                parent, session = living[process]
                self._members[process] = parent
                # A session's leader is the best member to watch, as it cannot leave the session.
                if session not in to_watch or process.pid == session:
                    to_watch[session] = process
                pending += table.sessions.pop(session, ())
                pending += table.children[process.pid]
        self._write_members()
        return self._watch(to_watch)

    def _write_members(self) -> None:
        with suppress(OSError):
            with open(f"{self._members_file}.draft", "w") as file:
                file.writelines(f"{pid} {birth}\n" for pid, birth in self._members)
            os.replace(file.name, self._members_file)

    def _watch(self, to_watch: dict[int, Process]) -> set[int]:
        """Watch a process in each session. Return the sessions whose process is already gone."""
        for _, watch in self._watches.values():
            os.close(watch)
        self._watches = {}
        unwatched = set()
        for session, process in islice(to_watch.items(), _MAX_WATCHES):
            try:
                opened = system.watch_exit(process.pid)
                if opened is not None:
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
        for process in found:  # The list grows while this loop reads it.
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
    if sys.platform == "linux":  # The birth must match what a lost keeper gave its leader.
        return adopted.identify(process.pid)
    # The hash covers the pid and the start time. Unlike `create_time`, it stays the same when the
    # system's clock is set.
    return Process(process.pid, hash(process))


def _all_pids() -> Iterator[int]:
    """Yield every pid, and list the pids again until no new one appears.

    One listing would miss the child of a process that forks and exits before the caller reads it.
    """
    seen: set[int] = set()
    for _ in range(_MAX_LISTINGS):
        new = sorted(set(psutil.pids()) - seen)
        if not new:
            return
        seen.update(new)
        yield from new


def _all_sessions() -> Iterator[int]:
    for pid in _all_pids():
        with suppress(ProcessLookupError, PermissionError):
            yield os.getsid(pid)


class _ProcessTable:
    """A snapshot of all living processes outside the keeper's own session."""

    def __init__(self) -> None:
        self.parent_and_session: dict[Process, tuple[int, int]] = {}
        self.children: defaultdict[int, list[Process]] = defaultdict(list)
        self.sessions: defaultdict[int, list[Process]] = defaultdict(list)
        for pid in _all_pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                self._add(psutil.Process(pid))

    def orphans(self) -> list[Process]:
        """Return the children of every process that could have adopted one of our orphans."""
        adopters = {1}
        with suppress(psutil.Error):  # Any of our ancestors may be a subreaper.
            adopters.update(ancestor.pid for ancestor in psutil.Process().parents())
        return [process for adopter in adopters for process in self.children[adopter]]

    def _add(self, found: psutil.Process) -> None:
        session = os.getsid(found.pid)
        with found.oneshot():
            if session == os.getsid(0) or found.status() == psutil.STATUS_ZOMBIE:
                return
            process = _identify(found)
            parent = found.ppid()  # This comes last, because it raises if the pid has been reused.
        self.parent_and_session[process] = (parent, session)
        self.children[parent].append(process)
        self.sessions[session].append(process)
