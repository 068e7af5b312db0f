"""Finding and ending what a process has started."""

import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Final

import psutil
import trio

from .._scopes import in_thread
from .table import ProcessTable, read_table

_WAIT_SLICE: Final = 1.0


class ProcessTree:
    """A session leader that we spawned, and those of its descendants that can be found.

    A process is ours if its parent is, if one of ours made its session, or if it has the random
    mark from the leader's environment: both can only be inherited. psutil knows a process by pid
    and start time, so a reused pid gets no signal.
    """

    def __init__(self, leader: trio.Process, mark: str) -> None:
        self._leader = leader
        self._mark = mark
        self._scan_error: OSError | None = None
        self._seen: set[psutil.Process] = set()
        self._descendants: set[psutil.Process] = set()  # Those of them that were still alive.

    @property
    def shortfall(self) -> str | None:
        """Why the last survey does not show that all have ended."""
        if self._scan_error is not None:
            return f"processes may be left, as the search for them failed: {self._scan_error}"
        return f"these processes outlasted SIGKILL: {self._survivors}" if self._survivors else None

    @property
    def _survivors(self) -> list[int]:
        """The pids that were alive at the last survey."""
        leader = [self._leader.pid] if self._leader.returncode is None else []
        return leader + sorted(process.pid for process in self._descendants)

    async def survey(self) -> None:
        """Note the descendants now, so that they stay known after their parents die."""
        leader_unreaped = self._leader.returncode is None
        try:
            table = await read_table()
        except OSError as error:  # Out of descriptors. What is known can still be signalled.
            self._scan_error = error
        else:
            self._scan_error = None
            self._trace(table, leader_unreaped)

    async def terminate(self, grace: float) -> bool:
        """Send SIGTERM to each process once. Return whether all are gone within `grace`."""
        await self.survey()
        return await self._signal_and_wait(signal.SIGTERM, trio.current_time() + grace)

    async def kill(self, grace: float) -> None:
        """Send SIGKILL, again to whatever was forked meanwhile, until all are gone."""
        deadline = trio.current_time() + grace
        while not await self._signal_and_wait(signal.SIGKILL, deadline):
            if trio.current_time() >= deadline:
                return

    async def _signal_and_wait(self, signum: signal.Signals, deadline: float) -> bool:
        if not self._survivors:
            return True
        self._leader.send_signal(signum)
        for process in self._descendants:
            with suppress(psutil.Error, OSError):
                process.send_signal(signum)
        with trio.move_on_at(deadline):
            await self._leader.wait()
            for process in self._descendants:
                await _wait_for_exit(process)
        await self.survey()
        return not self._survivors

    def _trace(self, table: ProcessTable, leader_unreaped: bool) -> None:
        leader = table.by_pid.get(self._leader.pid)
        self._seen |= table.orphans[self._mark] - {leader}
        # The kernel keeps a pid from reuse while its session has members, so a dead process's
        # session is still ours unless another process has that pid.
        pending = [known.pid for known in self._seen if table.by_pid.get(known.pid, known) == known]
        if leader is None or (leader_unreaped and leader in table.offspring[os.getpid()]):
            pending.append(self._leader.pid)
        while pending:
            found = table.offspring[pending.pop()] - self._seen - {leader}
            self._seen |= found
            pending += (process.pid for process in found)
        self._descendants = self._seen & table.living


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def pid_is_alive(pid: int) -> bool:
    try:
        return _is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


async def _wait_for_exit(process: psutil.Process) -> None:
    """Wait for a process that is not our child."""
    if sys.platform == "linux" and hasattr(os, "pidfd_open"):  # Conda's Python has none.
        try:
            pidfd = os.pidfd_open(process.pid)
        except OSError:
            pass  # Gone, or a kernel without pidfds: psutil copes with both.
        else:
            try:
                await trio.lowlevel.wait_readable(pidfd)
            finally:
                os.close(pidfd)
            return
    # A thread cannot be cancelled, so it waits in slices.
    with suppress(OSError):
        while _is_alive(process):
            await in_thread(partial(psutil.wait_procs, [process], timeout=_WAIT_SLICE))
