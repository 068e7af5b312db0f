"""The supervisor's side of one child's keeper."""

import os
import socket
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._util.deadline import Deadline, give_time_back
from .._util.scopes import open_transparent_nursery
from .keeper_servers import PATIENCE, KeeperServers
from .keepers import messages
from .keepers.folders import Folder
from .keepers.tree import ABANDONED_GRACE


@attrs.frozen
class KeeperAbilities:
    """What the system lets a keeper do.

    Attributes:
        adopts_orphans: The keeper is a subreaper, so no descendant can escape it.
        watches_supervisor: The keeper sees the supervisor die, even while a fork of it lives.
    """

    adopts_orphans: bool
    watches_supervisor: bool


@attrs.frozen
class TreeEnd:
    """A keeper's report that a child's tree of processes has ended.

    Attributes:
        leftovers: How many processes other than the leader had to be signalled.
        survivors: The pids of the processes that outlasted SIGKILL.
    """

    leftovers: int
    survivors: tuple[int, ...]


class KeeperClient:
    """A connection to one keeper, which sends the keeper orders and reads its reports.

    If the connection closes, the keeper ends the tree by itself. Call `open`, then `spawn`, and
    at last `close`, even if the other two have failed.

    Args:
        nursery: The nursery for the task that reads the reports.
        on_lost: Called at most once, if the keeper or its sandbox's first process dies early, with
            words that say how it died.
        is_spared: Whether `KeeperServers.kill` leaves this keeper's tree alone.

    Attributes:
        abilities: What the keeper can do, once `open` has returned.
        exit_code: The exit code of the leader, which is the process that `spawn` started.
        end: None until the tree has ended. It stays None if no keeper lived to report the end.
    """

    def __init__(
        self,
        servers: KeeperServers,
        nursery: trio.Nursery,
        *,
        terminate_grace: float,
        kill_grace: float,
        on_lost: Callable[[str], None],
        is_spared: bool = False,
    ) -> None:
        self._is_spared = is_spared
        self.abilities: KeeperAbilities | None = None
        self.exit_code: int | None = None
        self.end: TreeEnd | None = None
        self._servers = servers
        self._nursery = nursery
        self._terminate_grace = float(terminate_grace)
        self._kill_grace = float(kill_grace)
        self._on_lost = on_lost
        self._socket: trio.socket.SocketType | None = None  # It is None again once it has closed.
        self._folder: Folder | None = None
        self._locks: list[int] = []
        self._leader: tuple[int, int] | None = None
        self._refusal: str | None = None
        self._awaits_sandbox = False
        self._surveyed = False
        self._lost = False
        self._is_keeper_dead = False
        self._replaced = False
        self._one_order_at_a_time = trio.StrictFIFOLock()
        self._waiting_for_report = trio.lowlevel.ParkingLot()
        self._listening = trio.CancelScope(shield=True)
        self._closed: trio.Event | None = None  # It is None until there is a keeper.

    async def open(self, root: str, stdio: Sequence[int], lock: int | None = None) -> str:
        """Start a keeper, and return the temporary folder that it will remove. Raises `OSError`.

        Args:
            root: The folder in which to make the temporary folder.
            stdio: The leader's stdin, stdout and stderr, or nothing if there will be no leader.
            lock: The keeper holds a copy of this descriptor until the tree is reaped. Keep your
                own copy open until `close`.
        """
        self._locks = [] if lock is None else [lock]
        order = self._first_order(messages.KEEP, root)
        self._socket = await self._servers.start_keeper(order, [*self._locks, *stdio])
        self._closed = trio.Event()
        if not self._is_spared:
            self._servers.add_kill_callback(self._kill)
        self._nursery.start_soon(self._listen, self._closed)
        await self._wait_until(lambda: self._folder is not None)
        if self._folder is None:
            raise self._start_error()
        return self._folder.tmp

    async def confine(
        self, argv: Sequence[str], files: Mapping[str, bytes], *, is_whole: bool
    ) -> None:
        """Have the keeper make the sandbox in which it starts all processes. Raises `OSError`.

        `keepers.sandbox.Sandbox` describes the arguments.
        """
        self._awaits_sandbox = True
        await self._send((messages.CONFINE, list(map(os.fsencode, argv)), dict(files), is_whole))
        await self._wait_until(lambda: not self._awaits_sandbox or self._refusal is not None)
        if self._awaits_sandbox:
            raise self._start_error()

    async def spawn(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> tuple[int, int]:
        """Start the leader, and return its pid and birth. Raises `OSError`."""
        await self._send((messages.SPAWN, *encode_command(argv, cwd, env)))
        await self._wait_until(lambda: self._leader is not None or self._refusal is not None)
        if self._leader is None:
            raise self._start_error()
        return self._leader

    async def hold(self, lock: int) -> None:
        """Have the keeper hold a copy of one more lock, until `release` or the tree's end."""
        await self._send_shielded((messages.HOLD, lock), lock)

    async def release(self, lock: int) -> None:
        """Have the keeper close its copy of a lock that `hold` gave it."""
        await self._send_shielded((messages.RELEASE, lock))

    async def survey(self) -> None:
        """Have a keeper that gets no orphans note the descendants, before their parents die."""
        if self.abilities is not None and not self.abilities.adopts_orphans:
            self._send_nowait(messages.SURVEY)
            await self._wait_until(lambda: self._surveyed)

    async def wait_for_exit(self) -> None:
        """Wait until the leader has exited, or until no report of its exit can come any more."""
        await self._wait_until(lambda: self.exit_code is not None or self.end is not None)

    async def terminate(self) -> None:
        """Have SIGTERM sent once to each process, and wait until all processes have ended."""
        self._send_nowait(messages.TERMINATE)
        await self._wait_until(lambda: self.end is not None)

    async def stop(self) -> None:
        """Call `terminate`, give it the terminate grace to finish, and then call `close`."""
        with trio.move_on_after(self._terminate_grace):
            await self.terminate()
        await self.close()

    async def close(self) -> None:
        """Have SIGKILL sent to what is left, and wait a limited time for the keeper's exit."""
        if self._closed is None:
            return
        self._send_nowait(messages.KILL)
        deadline = Deadline()
        deadline.move_to(trio.current_time() + ABANDONED_GRACE + self._kill_grace + PATIENCE)
        await deadline.passes_before(self._closed, give_time_back)
        self._listening.cancel()
        await self._closed.wait()

    @property
    def unaccounted(self) -> bool:
        """Whether, after `close`, processes may be left because no keeper reported their end."""
        return self._folder is not None and self.end is None

    def _first_order(self, word: str, folder: str, *rest: object) -> bytes:
        """Encode the order from which the keeper server sets up a keeper."""
        graces = (self._terminate_grace, self._kill_grace)
        return messages.encode(word, *graces, folder, len(self._locks), *rest)

    def _start_error(self) -> OSError:
        return OSError(self._refusal or "its keeper was lost")

    def _kill(self) -> None:
        # While another order is half sent, the keeper would read this one as a part of it.
        if not self._one_order_at_a_time.locked():
            self._send_nowait(messages.KILL)

    async def _wait_until(self, is_done: Callable[[], bool]) -> None:
        """Wait until the reports make `is_done` true, or no more reports can come."""
        await trio.lowlevel.checkpoint()
        while not is_done() and self._closed is not None and not self._closed.is_set():
            await self._waiting_for_report.park()

    async def _send_shielded(self, order: messages.Message, fd: int | None = None) -> None:
        """Send an order even if the caller is cancelled, as an unsent order would end the tree."""
        with trio.move_on_after(PATIENCE, shield=True):
            await self._send(order, fd)

    async def _send(self, order: messages.Message, fd: int | None = None) -> None:
        """Send an order of any size, with a copy of `fd`. If that is cut short, the tree ends."""
        unsent = memoryview(messages.encode(*order))
        rights = [] if fd is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [fd]))]
        try:
            async with self._one_order_at_a_time:
                with suppress(OSError, trio.ClosedResourceError):  # `_listen` will learn why.
                    while unsent and self._socket is not None and not self._lost:
                        sent = await self._socket.sendmsg([unsent], rights)
                        unsent = unsent[sent:]
                        rights = []
        finally:
            if unsent and not self._lost:  # The keeper could decode no order after a partial one.
                self._shut_down(socket.SHUT_WR)

    def _send_nowait(self, word: str) -> None:
        """Send an order of one word, without a checkpoint. If that fails, the tree ends."""
        if self._socket is not None and self.end is None:
            try:
                os.write(self._socket.fileno(), messages.encode(word))
            except OSError:
                self._shut_down(socket.SHUT_WR)

    def _shut_down(self, how: int) -> None:
        """Shut the socket down, so that the keeper ends the tree by itself.

        Closing the socket would not be enough, because a fork of this process may have a copy.
        """
        if self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(how)

    @enable_ki_protection
    async def _listen(self, closed: trio.Event) -> None:
        """Read the reports of the keeper, and of its replacement if it needs one."""
        try:
            with self._listening:
                await self._read_reports()
                if self.unaccounted:
                    self._note_loss("was killed")
                    with suppress(OSError):
                        await self._replace_keeper()
        finally:
            self._servers.remove_kill_callback(self._kill)
            closed.set()
            self._waiting_for_report.unpark_all()

    async def _replace_keeper(self) -> None:
        """Have a new keeper end what it can trace, as no keeper server has ended the tree."""
        assert self._folder is not None
        self._replaced = True
        order = self._first_order(messages.TAKE_OVER, self._folder.path, self._leader)
        self._socket = await self._servers.start_keeper(order, self._locks)
        await self._read_reports()

    async def _read_reports(self) -> None:
        """Handle reports until the other end closes the socket, and then close our end."""
        connection = self._socket
        assert connection is not None
        decoder = messages.Decoder()
        try:
            with suppress(ConnectionError):
                while data := await connection.recv(4096):
                    decoder.feed(data)
                    for report in decoder:
                        self._handle_report(report)
                    self._waiting_for_report.unpark_all()
        finally:
            self._shut_down(socket.SHUT_RDWR)
            self._socket = None
            connection.close()

    def _handle_report(self, report: messages.Message) -> None:
        match report:
            case (messages.READY, path, adopts_orphans, watches_supervisor):
                self._folder = Folder(path)
                self.abilities = KeeperAbilities(adopts_orphans, watches_supervisor)
            case (messages.CONFINED,):
                self._awaits_sandbox = False
            case (messages.SPAWNED, pid, birth):
                self._leader = (pid, birth)
            case (messages.REFUSED, reason):
                self._refusal = reason
            case (messages.SURVEYED,):
                self._surveyed = True
            case (messages.EXITED, code):
                self.exit_code = code
            case (messages.LOST, how):
                self._is_keeper_dead = True
                self._note_loss(how)
            case (messages.SANDBOX_LOST,):
                self._note_loss("in its sandbox was killed")
            case (messages.ENDED, leftovers, survivors) if self.end is None:
                # The keeper server does not know the leader, and counts it as a leftover.
                is_from_server = self._is_keeper_dead and not self._replaced
                if is_from_server and self._leader is not None and self.exit_code is None:
                    leftovers = max(leftovers - 1, 0)
                if self._awaits_sandbox:  # Only bubblewrap can have been signalled.
                    leftovers = 0
                self.end = TreeEnd(leftovers, tuple(survivors))

    def _note_loss(self, how: str) -> None:
        if not self._lost:
            self._lost = True
            self._on_lost(how)


def encode_command(
    argv: Sequence[str], cwd: str, env: Mapping[str, str]
) -> tuple[list[bytes], bytes, dict[bytes, bytes]]:
    """Return the arguments, folder and environment as the bytes that the system will get."""
    raw_env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return list(map(os.fsencode, argv)), os.fsencode(cwd), raw_env


async def probe() -> KeeperAbilities:
    """Start a keeper, to learn what it can do on this system. Raises `OSError`."""
    async with KeeperServers() as servers, open_transparent_nursery() as nursery:
        keeper = KeeperClient(
            servers, nursery, terminate_grace=0, kill_grace=0, on_lost=lambda _: None
        )
        try:
            await keeper.open(await servers.swept_root(None), ())
        finally:
            await keeper.close()
    assert keeper.abilities is not None
    return keeper.abilities
