"""A child's tree of processes, and its ending: SIGTERM once each, then SIGKILL until empty."""

import math
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

from . import system

# An agent whose supervisor or keeper is gone gets at most these seconds, whatever the graces say.
ABANDONED_GRACE: Final = 2.0
_MAX_REPORTED_SURVIVORS: Final = 256


class Process(NamedTuple):
    """The identity of a process: its pid, and a `birth` that stands for its start time.

    A pid may be reused, but never with the same birth.
    """

    pid: int
    birth: int


class Tree(ABC):
    """The processes that provably belong to one child, which are called the tree's members."""

    leader: Process | None = None
    first_processes: frozenset[Process] = frozenset()

    def set_leader(self, leader: Process) -> None:
        """Note the child's own program, which does not count as a leftover."""
        self.leader = leader

    def set_first_processes(self, processes: Iterable[Process]) -> None:
        """Note the first processes of the tree's sandboxes, which are members but no leftovers."""
        self.first_processes = frozenset(processes)

    @abstractmethod
    def identify(self, pid: int) -> Process:
        """Return the process that has `pid` now. Its birth is 0 if it is gone or hidden."""

    @abstractmethod
    def find(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        """Return the living members, apart from each member to `skip` and its descendants."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Return whether no member is left. Call it after reaping, before `find` and `watches`."""

    def signal(self, process: Process, number: int) -> None:
        """Signal a member, unless another process has taken its pid."""
        system.send_signal(process.pid, number, lambda: self.identify(process.pid) == process)

    def add(self, pid: int) -> None:  # noqa: B027
        """Note a child of the keeper that is not the leader."""

    def survey(self, *, just_reaped: int | None = None) -> None:  # noqa: B027
        """Note the members now, in a tree that loses track of a process when its parent dies."""

    def watches(self) -> list[int]:
        """Return the descriptors to wait on, in a tree that can change with no SIGCHLD."""
        return []

    def handle_readable(self, readable: list[int]) -> None:  # noqa: B027
        """Update the members if any descriptor from `watches` is among the readable ones."""

    def environment(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Return the environment in which to start a member."""
        return env


class Ending:
    """The sequence of signals that ends one tree.

    Call `advance` at the time `next_step`, and whenever a member may have exited.

    Attributes:
        leftovers: How many processes other than the leader have been signalled.
    """

    def __init__(self, tree: Tree, kill_grace: float) -> None:
        self.leftovers = 0
        self._tree = tree
        self._kill_grace = kill_grace
        self._began = time.monotonic()
        self._kill_at = math.inf
        self._is_killing = False
        self._give_up_at = math.inf
        self._signalled: dict[int, Process] = {}  # The key is the pid, which bounds the size.

    def abandon(self, terminate_grace: float) -> None:
        """Set the time for SIGKILL, since the supervisor will send no order for it."""
        self.kill_by(min(self._began + terminate_grace, time.monotonic() + ABANDONED_GRACE))

    def kill_by(self, moment: float) -> None:
        """Go on to SIGKILL at `moment` at the latest, by the monotonic clock."""
        self._kill_at = min(self._kill_at, moment)

    @property
    def next_step(self) -> float:
        """The time at which `advance` must next be called, even if nothing else happens."""
        return self._give_up_at if self._is_killing else self._kill_at

    def advance(self) -> list[int] | None:
        """Send the signals that are due.

        Return None until the end, and then the pids of the members that outlasted SIGKILL.
        """
        if self._tree.is_empty():
            return []
        now = time.monotonic()
        if not self._is_killing:
            # A new process gets SIGTERM only once its parent has died. So a process that a member
            # starts in order to shut down, such as a hook's `git stash`, is left to finish.
            self._send(signal.SIGTERM, self._tree.find(skip=self._was_signalled))
            if now < self._kill_at:
                return None
            self._is_killing = True
            self._give_up_at = now + self._kill_grace
        members = self._tree.find()
        self._send(signal.SIGKILL, members)
        if now < self._give_up_at:
            return None
        self._give_up_at = math.inf
        # A sandbox's first process cannot finish its exit while another process is in the sandbox.
        survivors = set(members) - self._tree.first_processes or set(members)
        return sorted(process.pid for process in survivors)[:_MAX_REPORTED_SURVIVORS]

    def _was_signalled(self, process: Process) -> bool:
        return self._signalled.get(process.pid) == process

    def _send(self, number: int, processes: list[Process]) -> None:
        for process in processes:
            if process in self._tree.first_processes:
                # It exits once its sandbox is empty. If it counted as signalled, later searches
                # would skip the whole sandbox.
                if number == signal.SIGKILL:
                    self._tree.signal(process, number)
                continue
            self._tree.signal(process, number)
            if not self._was_signalled(process):
                self._signalled[process.pid] = process
                if process != self._tree.leader:
                    self.leftovers += 1
