"""A keeper: the process that starts one child's processes, ends them all, and exits last."""

import math
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from . import messages, sandbox, system
from .folders import Folder
from .spawn import Spawner
from .supervisor_socket import SupervisorSocket
from .tree import Ending, Tree

_LEADER: Final = -1  # This stands in for a command's number.


class KeptChild(NamedTuple):
    """What a keeper and the keeper server both hold for one child."""

    supervisor: SupervisorSocket
    folder: Folder
    terminate_grace: float
    kill_grace: float
    locks: Sequence[int]  # These descriptors stay open until the tree is reaped.

    def close(self) -> None:
        """Close this process's copies of the locks and the socket."""
        for fd in (*self.locks, self.supervisor.fd):
            os.close(fd)


class Keeper:
    """The main loop of a keeper process, which carries out the supervisor's orders for one child.

    Args:
        stdio: The leader's stdin, stdout and stderr.
        supervisor_watch: A descriptor that is readable once the supervisor is dead. The socket
            does not tell that while a fork of the supervisor holds it open.
    """

    def __init__(
        self,
        child: KeptChild,
        tree: Tree,
        stdio: Sequence[int],
        spawner: Spawner,
        supervisor_watch: int | None,
    ) -> None:
        self._child = child
        self._supervisor = child.supervisor
        self._tree = tree
        self._stdio = stdio
        self._spawner = spawner
        self._sandbox: sandbox.Sandbox | None = None
        self._supervisor_watch = supervisor_watch
        self._waker = system.Waker()
        self._ending: Ending | None = None
        self._running: dict[int, int] = {}  # The number of each unreaped process, by its pid.
        self._held_locks: dict[int, int] = {}  # Each lock's descriptor, by the lock's number.
        self._abandoned = False

    def keep(self) -> None:
        """Handle orders until the tree has ended. Then report that, and remove the folder."""
        leftovers, survivors = self._wait_for_the_end()
        self._supervisor.send(messages.ENDED, leftovers, survivors)
        self._child.folder.remove()
        if not self._tree.is_empty():
            # The supervisor need not wait for a process that cannot be killed, so the keeper does.
            self._supervisor.hang_up()
            self.abandon()
            self._wait_for_the_end()
            self._child.folder.remove()

    def abandon(self) -> None:
        """End the tree without waiting for more orders from the supervisor."""
        self._abandoned = True
        self._begin_ending().abandon(self._child.terminate_grace)

    def _wait_for_the_end(self) -> tuple[int, list[int]]:
        """Return how many processes besides the leader were signalled, and the survivors' pids."""
        while True:
            self._reap()
            for order in self._supervisor.take_orders():
                self._handle_order(order)
            if self._ending is not None and not self._waits_for_a_start(self._ending):
                survivors = self._ending.advance()
                if survivors is not None:
                    self._reap()  # A traced tree is empty while the leader is still a zombie.
                    return self._ending.leftovers, survivors
            self._wait_for_event()

    def _waits_for_a_start(self, ending: Ending) -> bool:
        """Return whether to hold back SIGTERM, which a process would lose before its `exec`."""
        is_starting = self._sandbox is not None and self._sandbox.is_starting_a_process
        return is_starting and time.monotonic() < ending.next_step

    def _wait_for_event(self) -> None:
        """Wait for an order, a change in the tree, the next signal or the supervisor's death."""
        supervisor_fds = () if self._abandoned else (self._supervisor.fd, self._supervisor_watch)
        to_read, to_write = ([], []) if self._sandbox is None else self._sandbox.watches()
        readable = self._waker.wait(
            (*supervisor_fds, *self._tree.watches(), *to_read),
            self._ending.next_step if self._ending else math.inf,
            to_write,
        )
        self._tree.handle_readable(readable)
        if self._abandoned:
            return
        is_supervisor_gone = self._supervisor_watch in readable
        if not is_supervisor_gone and self._supervisor.fd in readable:
            is_supervisor_gone = not self._supervisor.receive()
        if is_supervisor_gone:
            self.abandon()

    def _handle_order(self, order: messages.Message) -> None:
        match order:
            case (messages.CONFINE, argv, files, is_whole):
                self._open_sandbox(argv, files, is_whole=is_whole)
            case (messages.SPAWN, argv, cwd, env):
                self._spawn(_LEADER, argv, cwd, env, self._stdio)
                for fd in self._stdio:
                    os.close(fd)
            case (messages.SURVEY,):
                self._tree.survey()
                self._supervisor.send(messages.SURVEYED)
            case (messages.TERMINATE,):
                self._begin_ending()
            case (messages.KILL,):
                self._begin_ending().kill_by(time.monotonic())
            case (messages.RUN, number, argv, cwd, env):
                output = self._supervisor.take_descriptor()
                self._spawn(number, argv, cwd, env, (0, output, output))  # 0 is /dev/null.
                os.close(output)
            case (messages.STOP, number):
                self._kill_command(number)
            case (messages.HOLD, number):
                self._held_locks[number] = self._supervisor.take_descriptor()
            case (messages.RELEASE, number) if number in self._held_locks:
                os.close(self._held_locks.pop(number))

    def _open_sandbox(self, argv: list[bytes], files: dict[str, bytes], *, is_whole: bool) -> None:
        locks = [fd for fd in (*self._child.locks, self._child.folder.lock) if fd is not None]
        try:
            self._sandbox = sandbox.Sandbox(self._spawner, argv, files, locks, is_whole=is_whole)
        except OSError as error:
            self._handle_news(sandbox.NotMade(str(error)))

    def _spawn(
        self,
        number: int,
        argv: list[bytes],
        cwd: bytes,
        env: dict[bytes, bytes],
        stdio: Sequence[int],
    ) -> None:
        """Start the leader or a command. A sandbox gives the outcome later."""
        try:
            env = self._tree.environment(env)
            if self._sandbox is not None:
                self._sandbox.spawn(number, argv, cwd, env, stdio)
                return
            pid = self._spawner.spawn(argv, cwd, env, stdio)
        except OSError as error:
            self._report_failed_start(number, str(error))
        else:
            self._report_start(number, pid)

    def _report_start(self, number: int, pid: int) -> None:
        self._running[pid] = number
        if number == _LEADER:
            leader = self._tree.identify(pid)
            self._tree.set_leader(leader)
            self._supervisor.send(messages.SPAWNED, *leader)
        else:
            self._tree.add(pid)

    def _report_failed_start(self, number: int, reason: str) -> None:
        if number == _LEADER:
            self._supervisor.send(messages.REFUSED, reason)
        else:
            self._supervisor.send(messages.RAN, number, reason[:500])

    def _report_exit(self, pid: int, code: int) -> None:
        """Report the exit of the leader or of a command, and of no other process."""
        if pid not in self._running:
            return
        number = self._running.pop(pid)
        self._tree.survey(just_reaped=pid)
        if number == _LEADER:
            self._supervisor.send(messages.EXITED, code)
        else:
            self._supervisor.send(messages.RAN, number, code)

    def _kill_command(self, number: int) -> None:
        """Send SIGKILL to the command's process group, unless the command has been reaped."""
        if self._sandbox is not None:
            self._sandbox.kill_group(number)
            return
        for pid in (pid for pid, each in self._running.items() if each == number):
            self._tree.survey()
            # The group is provably ours, because its leader is a child that we have not reaped.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)

    def _begin_ending(self) -> Ending:
        if self._ending is None:
            self._ending = Ending(self._tree, self._child.kill_grace)
            if self._sandbox is not None:
                self._sandbox.end()
                if not self._sandbox.is_made:  # Nothing runs yet that could use a grace.
                    self._ending.kill_by(time.monotonic())
        return self._ending

    def _reap(self) -> None:
        """Reap all dead children, and report on them and on what has happened in the sandbox."""
        statuses = list(system.reap(os.WUNTRACED))
        if self._sandbox is not None:
            for news in self._sandbox.take_news():
                self._handle_news(news)
        for pid, status in statuses:
            if not os.WIFSTOPPED(status):
                self._report_exit(pid, os.waitstatus_to_exitcode(status))
            elif any(process.pid == pid for process in self._tree.first_processes):
                os.kill(pid, signal.SIGCONT)  # A stopped first process would report no exit.

    def _handle_news(self, news: sandbox.News) -> None:
        match news:
            case sandbox.Made(pid):
                first = self._tree.identify(pid)
                self._tree.set_first_processes([first])
                sandbox.note_first_process(self._child.folder, first)
                self._supervisor.send(messages.CONFINED)
            case sandbox.NotMade(reason):
                self._supervisor.send(messages.REFUSED, f"could not make its sandbox: {reason}")
                self.abandon()  # No later order may start a process outside the sandbox.
            case sandbox.Started(number, pid):
                self._report_start(number, pid)
            case sandbox.NotStarted(number, reason):
                self._report_failed_start(number, reason)
            case sandbox.Exited(pid, code):
                self._report_exit(pid, code)
            case sandbox.Lost():
                self._supervisor.send(messages.SANDBOX_LOST)
                self._running.clear()  # As after a keeper's death, no exit is the program's own.
                self.abandon()
