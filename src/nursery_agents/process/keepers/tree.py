"""Ending a tree of processes: SIGTERM once each, then SIGKILL until nothing is left."""

import math
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final, NamedTuple

from . import system

# With nobody to take its result, an agent gets no longer than this, whatever the graces say.
ABANDONED_GRACE: Final = 2.0
_NAMED_SURVIVORS: Final = 256


class Process(NamedTuple):
    """A pid may be reused, but not with the same `birth`, which stands for its start time."""

    pid: int
    birth: int


class Tree(ABC):
    """The processes that are provably a child's."""

    leader: Process | None = None

    @abstractmethod
    def identify(self, pid: int) -> Process:
        """The process that has `pid` now. Its birth is 0 if it is gone or hidden."""

    @abstractmethod
    def find(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        """The living members, without those to `skip` and what is below them."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Call this after reaping, and before `find` and `watches`."""

    def signal(self, process: Process, number: int) -> None:
        system.send_signal(process.pid, number, lambda: self.identify(process.pid) == process)

    def add(self, pid: int) -> None:  # noqa: B027
        """Note a child of the keeper that is not the leader."""

    def survey(self, *, just_reaped: int | None = None) -> None:  # noqa: B027
        """Note the members now, in a tree that loses track of a process when its parent dies."""

    def watches(self) -> list[int]:
        """Descriptors to wait on, in a tree that can change with no SIGCHLD."""
        return []

    def notice(self, readable: list[int]) -> None:  # noqa: B027
        """Take the news on those of `watches` that are readable."""

    def environment(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """The environment in which to start a member."""
        return env


class Ending:
    """The signals. Call `advance` at `next_step`, and whenever a member may have exited."""

    def __init__(self, tree: Tree, kill_grace: float) -> None:
        self.leftovers = 0
        self._tree = tree
        self._kill_grace = kill_grace
        self._began = time.monotonic()
        self._kill_at = self._give_up_at = math.inf
        self._signalled: dict[int, Process] = {}  # By pid, so that it cannot grow without end.

    def abandon(self, terminate_grace: float) -> None:
        """Go on to SIGKILL with no word from the supervisor."""
        self.kill_by(min(self._began + terminate_grace, time.monotonic() + ABANDONED_GRACE))

    def kill_by(self, moment: float) -> None:
        self._kill_at = min(self._kill_at, moment)

    @property
    def next_step(self) -> float:
        return self._give_up_at if self._killing else self._kill_at

    @property
    def _killing(self) -> bool:
        return self._kill_at == -math.inf

    def advance(self) -> list[int] | None:
        """Signal what is due. At the end, return the pids of those that outlasted SIGKILL."""
        if self._tree.is_empty():
            return []
        now = time.monotonic()
        if not self._killing:
            # Only newcomers whose parent has died. One that a member starts in order to shut
            # down, such as a hook's `git stash`, is left to finish.
            self._send(signal.SIGTERM, self._tree.find(skip=self._was_signalled))
            if now < self._kill_at:
                return None
            self._kill_at, self._give_up_at = -math.inf, now + self._kill_grace
        self._send(signal.SIGKILL, members := self._tree.find())
        if now < self._give_up_at:
            return None
        self._give_up_at = math.inf
        return sorted(process.pid for process in members)[:_NAMED_SURVIVORS]

    def _was_signalled(self, process: Process) -> bool:
        return self._signalled.get(process.pid) == process

    def _send(self, number: int, processes: list[Process]) -> None:
        for process in processes:
            self._tree.signal(process, number)
            if not self._was_signalled(process):
                self._signalled[process.pid] = process
                self.leftovers += process != self._tree.leader
