"""The keeper server: the process that forks the keepers, and ends the tree of a killed keeper.

The server's stdin is a socket. For each child, the supervisor sends one byte there, together with
the keeper's end of a new socket, any lock and the child's pipes. The server answers with one byte.
The server exits once its stdin has closed or the supervisor has died, and no keeper is left.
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
from .keeper import Keeper, KeptChild
from .sandbox import noted_first_processes
from .spawn import Spawner
from .supervisor_socket import SupervisorSocket
from .tree import Ending, Process, Tree

_FDS_PER_CHILD: Final = 5  # The socket, a lock, stdin, stdout and stderr.


def main() -> None:
    """Run the server for the supervisor whose pid is the first argument."""
    supervisor_pid = int(sys.argv[1])
    if sys.platform == "linux" and os.readlink("/proc/self") != str(os.getpid()):
        sys.exit("/proc shows another pid namespace, so no process could be identified")
    try:
        watch = system.watch_exit(supervisor_pid)
    except ProcessLookupError:
        return
    # With another parent, the supervisor has died, and the watch may be on a stranger.
    if os.getppid() == supervisor_pid:
        KeeperServer(supervisor_pid, watch, adopts_orphans=system.become_subreaper()).serve()


class KeeperServer:
    """The main loop of the process that forks a keeper for each of a supervisor's children.

    Args:
        supervisor_watch: A descriptor that is readable once the supervisor is dead, if the system
            has such descriptors.
        adopts_orphans: Whether this process is a subreaper, and so gets a killed keeper's tree.
    """

    def __init__(
        self, supervisor_pid: int, supervisor_watch: int | None, *, adopts_orphans: bool
    ) -> None:
        self._supervisor_pid = supervisor_pid
        self._supervisor_watch = supervisor_watch
        self._adopts_orphans = adopts_orphans
        self._spawner = Spawner()
        self._waker = system.Waker()
        self._requests = socket.socket(fileno=0)
        self._serving = True
        self._highest_fd = 0
        self._keepers: dict[int, KeptChild] = {}  # By the keeper's pid.
        # The orphans are the trees of keepers that were killed. An orphan does not show which
        # keeper it had, so all orphans that are here at one time end together.
        self._orphans = AdoptedTree(apart_from=self._keepers)
        self._ending: Ending | None = None
        self._without_keeper: list[KeptChild] = []

    def serve(self) -> None:
        """Fork keepers on request, and return when there is nothing left to do."""
        system.set_name(b"nursery-warden")
        if not self._adopts_orphans:
            from . import traced  # noqa: F401  # One import here spares each keeper its own.
        gc.freeze()  # A collection in a keeper would copy the pages that it shares with the server.
        while self._serving or self._keepers or self._ending:
            readable = self._waker.wait(
                (self._requests.fileno(), self._supervisor_watch) if self._serving else (),
                self._ending.next_step if self._ending else math.inf,
            )
            if self._supervisor_watch in readable:
                self._serving = False
            elif self._requests.fileno() in readable:
                self._handle_request()
            self._reap()
            if self._ending:
                self._end_orphans(self._ending)

    def _handle_request(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self._requests, 1, _FDS_PER_CHILD)
        except ConnectionError:
            self._serving = False
            return
        self._serving = bool(data)
        if fds:
            supervisor = SupervisorSocket(fds[0])
            try:
                unneeded = self._fork_keeper(supervisor, fds[1:])
            except OSError as error:
                supervisor.send(messages.REFUSED, str(error))
                unneeded = fds
            for fd in unneeded:
                os.close(fd)
        with suppress(OSError):
            self._requests.send(data)

    def _fork_keeper(self, supervisor: SupervisorSocket, fds: list[int]) -> list[int]:
        """Fork a keeper, and return the descriptors that only the keeper needs."""
        # This does not block, because the supervisor writes the order before it sends the socket.
        order = supervisor.wait_for_order()
        kind, terminate_grace, kill_grace, path, lock_count, *_ = order
        locks = fds[:lock_count]
        stdio = fds[lock_count:]
        folder = Folder.make(path) if kind == messages.KEEP else Folder(path)
        child = KeptChild(supervisor, folder, terminate_grace, kill_grace, locks)
        self._highest_fd = max(self._highest_fd, supervisor.fd, folder.lock or 0, *fds)
        try:
            pid = os.fork()
        except OSError:
            folder.remove()
            raise
        if pid == 0:
            self._run_keeper(child, order, stdio)
        self._keepers[pid] = child
        return stdio

    def _run_keeper(
        self, child: KeptChild, order: messages.Message, stdio: Sequence[int]
    ) -> NoReturn:
        """Turn the forked process into a keeper. It exits with 0 only if it has done its job."""
        status = 1
        try:
            os.setpgid(0, 0)
            system.set_name(b"nursery-keeper")
            if not system.WATCH_OUTLASTS_FORK:
                self._supervisor_watch = None
            self._close_other_descriptors(child, stdio)
            is_supervisor_dead = not self._watch_supervisor()
            takes_over = order[0] == messages.TAKE_OVER
            adopts = False
            if self._adopts_orphans and not takes_over:
                adopts = system.become_subreaper()
            tree = AdoptedTree() if adopts else _traced_tree(child.folder)
            keeper = Keeper(child, tree, stdio, self._spawner, self._supervisor_watch)
            if takes_over:
                tree.set_first_processes(noted_first_processes(child.folder))
            if takes_over and order[-1] is not None:
                tree.set_leader(Process(*order[-1]))
            if takes_over or is_supervisor_dead:
                keeper.abandon()
            else:
                has_watch = self._supervisor_watch is not None
                child.supervisor.send(messages.READY, child.folder.path, adopts, has_watch)
            keeper.keep()
            status = 0
        except Exception as error:
            child.supervisor.send(messages.LOST, f"raised {error!r:.500}")
        finally:
            os._exit(status)

    def _watch_supervisor(self) -> bool:
        """Open a watch in a keeper that inherited none. Return False if the supervisor is dead."""
        try:
            if self._supervisor_watch is None:
                self._supervisor_watch = system.watch_exit(self._supervisor_pid)
        except ProcessLookupError:
            return False
        return True

    def _close_other_descriptors(self, child: KeptChild, stdio: Sequence[int]) -> None:
        """Leave a new keeper with only its own descriptors, and have exec close those.

        A keeper must not hold other keepers' sockets and locks, nor pass its own to the child.
        """
        for fd in (0, 2):
            os.dup2(1, fd)  # The server's stdout is /dev/null.
        signal.set_wakeup_fd(-1)
        kept = {
            child.supervisor.fd,
            child.folder.lock,
            self._supervisor_watch,
            *child.locks,
            *stdio,
        }
        start = 3
        for fd in (*sorted(fd for fd in kept if fd is not None), self._highest_fd + 1):
            if start < fd:
                os.closerange(start, fd)
            start = fd + 1
        for fd in (*child.locks, *stdio):
            os.set_inheritable(fd, False)
        child.supervisor.move_to_lowest_fd()

    def _reap(self) -> None:
        """Reap all dead children, and deal with each keeper that has exited or stopped."""
        for pid, status in system.reap(os.WUNTRACED):
            if pid not in self._keepers:
                continue
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)  # A stopped keeper could not end its tree.
            elif status == 0:
                self._clean_up(self._keepers.pop(pid))
            else:
                self._handle_lost_keeper(self._keepers.pop(pid), os.waitstatus_to_exitcode(status))

    def _handle_lost_keeper(self, child: KeptChild, code: int) -> None:
        """Report that a keeper has died, and begin to end its tree if the server has adopted it."""
        how = f"was ended by signal {-code}" if code < 0 else "failed"
        child.supervisor.send(messages.LOST, how)
        if self._adopts_orphans:
            if self._ending is None or not self._without_keeper:
                self._ending = Ending(self._orphans, child.kill_grace)
            self._without_keeper.append(child)
            self._orphans.set_first_processes(
                process
                for each in self._without_keeper
                for process in noted_first_processes(each.folder)
            )
            self._ending.abandon(child.terminate_grace)
        else:  # The supervisor knows the leader, and will ask for a new keeper to take over.
            child.folder.release()
            child.close()

    def _end_orphans(self, ending: Ending) -> None:
        """Send the signals that are due. At the end, report for each child that lost its keeper."""
        survivors = ending.advance()
        if survivors is None:
            return
        while self._without_keeper:
            child = self._without_keeper.pop()
            child.supervisor.send(messages.ENDED, ending.leftovers, survivors)
            self._clean_up(child)
        if not survivors:
            self._ending = None

    def _clean_up(self, child: KeptChild) -> None:
        child.folder.remove()
        child.close()


def _traced_tree(folder: Folder) -> Tree:
    from .traced import TracedTree  # That module needs psutil, which makes every keeper bigger.

    return TracedTree(folder.path)
