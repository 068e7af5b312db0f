"""The warden: it forks the keepers, and ends the tree of one that is killed.

Its stdin is a socket. For each child, the supervisor sends one byte with the keeper's end of a
lifeline, any lock and the child's pipes, and gets one back. It exits once that socket has closed
and no keeper is left.
"""

import gc
import math
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NoReturn

from . import messages, system
from .adopted import AdoptedTree
from .folders import Folder
from .keeper import Keeper, Ward
from .line import Line
from .spawn import Spawner
from .tree import Ending, Process, Tree

_FDS_PER_CHILD: Final = 5


def main() -> None:
    owner_pid = int(sys.argv[1])
    if sys.platform == "linux" and os.readlink("/proc/self") != str(os.getpid()):
        sys.exit("/proc shows another pid namespace, so no process could be identified")
    try:
        owner = system.watch_exit(owner_pid)
    except ProcessLookupError:
        return
    if os.getppid() == owner_pid:  # Otherwise it has died, and that pid may be a stranger's.
        KeeperServer(owner_pid, owner, adopts=system.become_subreaper()).serve()


class KeeperServer:
    def __init__(self, owner_pid: int, owner: int | None, *, adopts: bool) -> None:
        self._owner_pid = owner_pid
        self._owner = owner
        self._adopts = adopts
        self._spawner = Spawner()
        self._waker = system.Waker()
        self._requests = socket.socket(fileno=0)
        self._serving = True
        self._highest_fd = 0
        self._keepers: dict[int, Ward] = {}
        # The trees of keepers that were killed. Orphans do not say whose they were, so all that
        # are here at one time end together.
        self._strays = AdoptedTree(apart_from=self._keepers)
        self._ending: Ending | None = None
        self._lost: list[Ward] = []

    def serve(self) -> None:
        system.set_name(b"nursery-warden")
        if not self._adopts:
            from . import traced  # noqa: F401  # Once here, and not in every keeper.
        gc.freeze()  # A collection in a keeper would copy the pages that it shares with us.
        while self._serving or self._keepers or self._ending:
            readable = self._waker.wait(
                (self._requests.fileno(), self._owner) if self._serving else (),
                self._ending.next_step if self._ending else math.inf,
            )
            if self._owner in readable:
                self._serving = False
            elif self._requests.fileno() in readable:
                self._take_request()
            self._reap()
            if self._ending:
                self._end_strays(self._ending)

    def _take_request(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self._requests, 1, _FDS_PER_CHILD)
        except ConnectionError:
            data, fds = b"", []
        self._serving = bool(data)
        if fds:
            line = Line(fds[0])
            try:
                unneeded = self._fork_keeper(line, fds[1:])
            except OSError as error:
                line.send(messages.REFUSED, str(error))
                unneeded = fds
            for fd in unneeded:
                os.close(fd)
        with suppress(OSError):
            self._requests.send(data)

    def _fork_keeper(self, line: Line, fds: list[int]) -> list[int]:
        """Return the descriptors that only the keeper needs."""
        while (order := next(iter(line.inbox), None)) is None:
            if not line.receive():  # It was written before the line was sent, so this is rare.
                raise ConnectionError("the lifeline closed")
        kind, terminate_grace, kill_grace, path, lock_count, *_ = order
        locks, stdio = fds[:lock_count], fds[lock_count:]
        folder = Folder.make(path) if kind == messages.KEEP else Folder(path)
        ward = Ward(line, folder, terminate_grace, kill_grace, locks)
        self._highest_fd = max(self._highest_fd, line.fd, folder.lock or 0, *fds)
        try:
            pid = os.fork()
        except OSError:
            folder.remove()
            raise
        if pid == 0:
            self._be_keeper(ward, order, stdio)
        self._keepers[pid] = ward
        return stdio

    def _be_keeper(self, ward: Ward, order: messages.Message, stdio: Sequence[int]) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            system.set_name(b"nursery-keeper")
            self._owner = self._owner if system.WATCH_OUTLASTS_FORK else None
            self._drop_all_but(ward, stdio)
            is_owner_dead = not self._watch_owner()
            takes_over = order[0] == messages.TAKE_OVER
            adopts = self._adopts and not takes_over and system.become_subreaper()
            tree = AdoptedTree() if adopts else _traced_tree(ward.folder)
            keeper = Keeper(ward, tree, stdio, self._spawner, self._owner)
            if takes_over:
                tree.leader = order[-1] and Process(*order[-1])
            if takes_over or is_owner_dead:
                keeper.abandon()
            else:
                ward.line.send(messages.READY, ward.folder.path, adopts, self._owner is not None)
            keeper.keep()
            status = 0
        except Exception as error:
            ward.line.send(messages.LOST, f"raised {error!r:.500}")
        finally:
            os._exit(status)

    def _watch_owner(self) -> bool:
        """In a keeper that has inherited no watch. Return False if the supervisor is dead."""
        try:
            if self._owner is None:
                self._owner = system.watch_exit(self._owner_pid)
        except ProcessLookupError:
            return False
        return True

    def _drop_all_but(self, ward: Ward, stdio: Sequence[int]) -> None:
        """A keeper must not hold its siblings' lines and locks, nor pass its own to the child."""
        for fd in (0, 2):
            os.dup2(1, fd)  # /dev/null
        signal.set_wakeup_fd(-1)
        kept = {ward.line.fd, ward.folder.lock, self._owner, *ward.locks, *stdio}
        start = 3
        for fd in (*sorted(fd for fd in kept if fd is not None), self._highest_fd + 1):
            if start < fd:
                os.closerange(start, fd)
            start = fd + 1
        for fd in (*ward.locks, *stdio):
            os.set_inheritable(fd, False)
        received, ward.line.fd = ward.line.fd, os.dup(ward.line.fd)  # `select` needs a low one.
        os.close(received)

    def _reap(self) -> None:
        for pid, status in system.reap(os.WUNTRACED):
            if pid not in self._keepers:
                continue
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)  # A stopped keeper keeps nothing.
            elif status == 0:
                self._discharge(self._keepers.pop(pid))
            else:
                self._take_over(self._keepers.pop(pid), os.waitstatus_to_exitcode(status))

    def _take_over(self, ward: Ward, code: int) -> None:
        ward.line.send(messages.LOST, f"was ended by signal {-code}" if code < 0 else "failed")
        if self._adopts:
            if self._ending is None or not self._lost:
                self._ending = Ending(self._strays, ward.kill_grace)
            self._lost.append(ward)
            self._ending.abandon(ward.terminate_grace)
        else:  # The supervisor knows the leader, and will ask for a keeper to take over.
            ward.folder.release()
            ward.close()

    def _end_strays(self, ending: Ending) -> None:
        if (survivors := ending.advance()) is not None:
            while self._lost:
                ward = self._lost.pop()
                ward.line.send(messages.ENDED, ending.leftovers, survivors)
                self._discharge(ward)
            if not survivors:
                self._ending = None

    def _discharge(self, ward: Ward) -> None:
        ward.folder.remove()
        ward.close()


def _traced_tree(folder: Folder) -> Tree:
    from .traced import TracedTree  # It needs psutil, which would make every keeper bigger.

    return TracedTree(folder.path)
