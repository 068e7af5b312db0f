"""A keeper: the process that starts one child's processes, ends them all, and exits last."""

import math
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from . import messages, system
from .folders import Folder
from .sandbox import Sandbox
from .spawn import Spawner
from .supervisor_socket import SupervisorSocket
from .tree import Ending, Tree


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
        self._sandbox: Sandbox | None = None
        self._supervisor_watch = supervisor_watch
        self._waker = system.Waker()
        self._ending: Ending | None = None
        self._running_leader: int | None = None
        self._commands: dict[int, int] = {}  # The number of each unreaped command, by its pid.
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
            if self._ending is not None:
                survivors = self._ending.advance()
                if survivors is not None:
                    self._reap()  # A traced tree is empty while the leader is still a zombie.
                    return self._ending.leftovers, survivors
            self._wait_for_event()

    def _wait_for_event(self) -> None:
        """Wait for an order, a change in the tree, the next signal or the supervisor's death."""
        supervisor_fds = () if self._abandoned else (self._supervisor.fd, self._supervisor_watch)
        sandbox_fds = () if self._sandbox is None else self._sandbox.watches()
        readable = self._waker.wait(
            (*supervisor_fds, *self._tree.watches(), *sandbox_fds),
            self._ending.next_step if self._ending else math.inf,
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
                self._spawn_leader(argv, cwd, env)
            case (messages.SURVEY,):
                self._tree.survey()
                self._supervisor.send(messages.SURVEYED)
            case (messages.TERMINATE,):
                self._begin_ending()
            case (messages.KILL,):
                self._begin_ending().kill_by(time.monotonic())
            case (messages.RUN, number, argv, cwd, env):
                self._start_command(number, argv, cwd, env)
            case (messages.STOP, number):
                self._kill_command(number)
            case (messages.HOLD, number):
                self._held_locks[number] = self._supervisor.take_descriptor()
            case (messages.RELEASE, number) if number in self._held_locks:
                os.close(self._held_locks.pop(number))

    def _open_sandbox(self, argv: list[bytes], files: dict[str, bytes], *, is_whole: bool) -> None:
        try:
            self._sandbox = Sandbox(self._spawner, argv, files, is_whole=is_whole)
        except OSError as error:
            self._supervisor.send(messages.REFUSED, f"could not make its sandbox: {error}")
        else:
            self._supervisor.send(messages.CONFINED)

    def _spawn(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: Sequence[int]
    ) -> int:
        spawner = self._sandbox or self._spawner
        return spawner.spawn(argv, cwd, self._tree.environment(env), stdio)

    def _spawn_leader(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        try:
            pid = self._spawn(argv, cwd, env, self._stdio)
        except OSError as error:
            self._supervisor.send(messages.REFUSED, str(error))
        else:
            self._running_leader = pid
            leader = self._tree.identify(pid)
            self._tree.set_leader(leader)
            self._supervisor.send(messages.SPAWNED, *leader)
        for fd in self._stdio:
            os.close(fd)

    def _start_command(
        self, number: int, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]
    ) -> None:
        output = self._supervisor.take_descriptor()
        try:
            pid = self._spawn(argv, cwd, env, (0, output, output))  # 0 is /dev/null.
        except OSError as error:
            self._supervisor.send(messages.RAN, number, str(error)[:500])
        else:
            self._commands[pid] = number
            self._tree.add(pid)
        os.close(output)

    def _kill_command(self, number: int) -> None:
        """Send SIGKILL to the command's process group, unless the command has been reaped."""
        for pid in (pid for pid, each in self._commands.items() if each == number):
            if self._sandbox is not None:
                self._sandbox.kill_group(pid)
                continue
            self._tree.survey()
            # The group is provably ours, because its leader is a child that we have not reaped.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)

    def _begin_ending(self) -> Ending:
        if self._ending is None:
            self._ending = Ending(self._tree, self._child.kill_grace)
            if self._sandbox is not None:
                self._sandbox.end()
        return self._ending

    def _reap(self) -> None:
        """Reap all dead children, and report the exits of the leader and of commands."""
        exits = [(pid, os.waitstatus_to_exitcode(status)) for pid, status in system.reap()]
        if self._sandbox is not None:
            exits += self._sandbox.take_exits()
        for pid, code in exits:
            if pid == self._running_leader:
                self._running_leader = None
                self._tree.survey(just_reaped=pid)
                self._supervisor.send(messages.EXITED, code)
            elif pid in self._commands:
                number = self._commands.pop(pid)
                self._tree.survey(just_reaped=pid)
                self._supervisor.send(messages.RAN, number, code)
