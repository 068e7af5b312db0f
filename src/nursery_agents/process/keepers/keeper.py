"""A keeper: it starts a leader or commands, ends their tree, removes its folder and exits last."""

import math
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from . import messages, system
from .folders import Folder
from .line import Line
from .spawn import Spawner
from .tree import Ending, Tree


class Ward(NamedTuple):
    """One child, as its keeper and the warden know it."""

    line: Line
    folder: Folder
    terminate_grace: float
    kill_grace: float
    locks: Sequence[int]  # Held until the tree is reaped.

    def close(self) -> None:
        for fd in (*self.locks, self.line.fd):
            os.close(fd)


class Keeper:
    def __init__(
        self, ward: Ward, tree: Tree, stdio: Sequence[int], spawner: Spawner, owner: int | None
    ) -> None:
        """`owner` is readable once the supervisor is dead, even if a fork of it has the line."""
        self._ward = ward
        self._line = ward.line
        self._tree = tree
        self._stdio = stdio
        self._spawner = spawner
        self._owner = owner
        self._waker = system.Waker()
        self._ending: Ending | None = None
        self._running_leader: int | None = None
        self._commands: dict[int, int] = {}  # The number of each unreaped one, by pid.
        self._held: dict[int, int] = {}
        self._abandoned = False

    def keep(self) -> None:
        leftovers, survivors = self._wait_for_the_end()
        self._line.send(messages.ENDED, leftovers, survivors)
        self._ward.folder.remove()
        if not self._tree.is_empty():
            # The supervisor need not wait for what cannot be killed, but somebody has to.
            self._line.hang_up()
            self.abandon()
            self._wait_for_the_end()
            self._ward.folder.remove()

    def abandon(self) -> None:
        """End the tree with no more orders."""
        self._abandoned = True
        self._begin_ending().abandon(self._ward.terminate_grace)

    def _wait_for_the_end(self) -> tuple[int, list[int]]:
        while True:
            self._reap()
            for order in self._line.inbox:
                self._obey(order)
            if self._ending and (survivors := self._ending.advance()) is not None:
                self._reap()  # A traced tree is empty while the leader is still a zombie.
                return self._ending.leftovers, survivors
            lifelines = () if self._abandoned else (self._line.fd, self._owner)
            readable = self._waker.wait(
                (*lifelines, *self._tree.watches()),
                self._ending.next_step if self._ending else math.inf,
            )
            self._tree.notice(readable)
            if not self._abandoned and (
                self._owner in readable or (self._line.fd in readable and not self._line.receive())
            ):
                self.abandon()

    def _obey(self, order: messages.Message) -> None:
        match order:
            case (messages.SPAWN, argv, cwd, env):
                self._spawn(argv, cwd, env)
            case (messages.SURVEY,):
                self._tree.survey()
                self._line.send(messages.SURVEYED)
            case (messages.TERMINATE,):
                self._begin_ending()
            case (messages.KILL,):
                self._begin_ending().kill_by(time.monotonic())
            case (messages.RUN, number, argv, cwd, env):
                self._run(number, argv, cwd, env)
            case (messages.STOP, number):
                self._stop(number)
            case (messages.HOLD, number):
                self._held[number] = self._line.descriptors.popleft()
            case (messages.RELEASE, number) if number in self._held:
                os.close(self._held.pop(number))

    def _spawn(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        try:
            pid = self._spawner.spawn(argv, cwd, self._tree.environment(env), self._stdio)
        except OSError as error:
            self._line.send(messages.REFUSED, str(error))
        else:
            self._running_leader = pid
            self._tree.leader = self._tree.identify(pid)
            self._line.send(messages.SPAWNED, *self._tree.leader)
        for fd in self._stdio:
            os.close(fd)

    def _run(self, number: int, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        output = self._line.descriptors.popleft()
        try:
            env = self._tree.environment(env)
            pid = self._spawner.spawn(argv, cwd, env, (0, output, output))  # 0 is /dev/null.
        except OSError as error:
            self._line.send(messages.RAN, number, str(error)[:500])
        else:
            self._commands[pid] = number
            self._tree.add(pid)
        os.close(output)

    def _stop(self, number: int) -> None:
        # The group is provably ours: its leader is a child that we have not reaped.
        for pid in (pid for pid, each in self._commands.items() if each == number):
            self._tree.survey()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)

    def _begin_ending(self) -> Ending:
        self._ending = self._ending or Ending(self._tree, self._ward.kill_grace)
        return self._ending

    def _reap(self) -> None:
        for pid, status in system.reap():
            if pid == self._running_leader:
                self._running_leader = None
                self._tree.survey(just_reaped=pid)
                self._line.send(messages.EXITED, os.waitstatus_to_exitcode(status))
            elif (number := self._commands.pop(pid, None)) is not None:
                self._tree.survey(just_reaped=pid)
                self._line.send(messages.RAN, number, os.waitstatus_to_exitcode(status))
