"""The supervisor's hold on one child's keeper."""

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
class Reach:
    """What the system lets a keeper do."""

    adopts_orphans: bool
    watches_owner: bool


@attrs.frozen
class End:
    leftovers: int
    survivors: tuple[int, ...]


class KeeperClient:
    """Orders go down it and news comes up. If it closes, the keeper ends the tree by itself.

    Call `open`, then `spawn`, and whatever came of those, `close`.

    Attributes:
        is_spared: Set it before `open`, to be left out of `KeeperServers.kill`.
        pid, exit_code: The leader's: the process that `spawn` started.
        end: None until the tree has ended, and for good if no keeper lived to say so.
    """

    def __init__(
        self,
        wardens: KeeperServers,
        nursery: trio.Nursery,
        *,
        terminate_grace: float,
        kill_grace: float,
        on_lost: Callable[[str], None],
        is_spared: bool = False,
    ) -> None:
        self.is_spared = is_spared
        self.reach: Reach | None = None
        self.exit_code: int | None = None
        self.end: End | None = None
        self._wardens = wardens
        self._nursery = nursery
        self._graces = (float(terminate_grace), float(kill_grace))
        self._on_lost = on_lost
        self._socket: trio.socket.SocketType | None = None  # None again once it has closed.
        self._folder: Folder | None = None
        self._locks: list[int] = []
        self._leader: tuple[int, int] | None = None
        self._refusal = "its keeper was lost"
        self._refused = self._surveyed = self._lost = self._taken_over = False
        self._one_order_at_a_time = trio.StrictFIFOLock()
        self._news = trio.lowlevel.ParkingLot()
        self._listening = trio.CancelScope(shield=True)
        self._closed: trio.Event | None = None  # None until there is a keeper.

    async def open(self, root: str, stdio: Sequence[int], lock: int | None = None) -> str:
        """Get a keeper, and return the temporary folder that it will remove. Raises `OSError`.

        The keeper holds a copy of `lock` until the tree is reaped. Keep yours open until `close`.
        """
        self._locks = [] if lock is None else [lock]
        order = messages.encode(messages.KEEP, *self._graces, root, len(self._locks))
        self._socket = await self._wardens.hire(order, [*self._locks, *stdio])
        self._closed = trio.Event()
        if not self.is_spared:
            self._wardens.on_kill.add(self._kill)
        self._nursery.start_soon(self._listen, self._closed)
        await self._until(lambda: self._folder is not None)
        if self._folder is None:
            raise OSError(self._refusal)
        return self._folder.tmp

    async def spawn(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> tuple[int, int]:
        """Start the leader, and return its pid and birth. Raises `OSError`."""
        await self._send((messages.SPAWN, *raw_command(argv, cwd, env)))
        await self._until(lambda: self._leader is not None or self._refused)
        if self._leader is None:
            raise OSError(self._refusal)
        return self._leader

    async def hold(self, lock: int) -> None:
        """Have the keeper hold a copy of one more lock, until `release` or the tree's end."""
        await self._insist((messages.HOLD, lock), lock)

    async def release(self, lock: int) -> None:
        await self._insist((messages.RELEASE, lock))

    async def survey(self) -> None:
        """Have a keeper that gets no orphans note the descendants, before their parents die."""
        if self.reach is not None and not self.reach.adopts_orphans:
            self._order(messages.SURVEY)
            await self._until(lambda: self._surveyed)

    async def wait_for_exit(self) -> None:
        """Wait until the leader has exited, or never will be known to."""
        await self._until(lambda: self.exit_code is not None or self.end is not None)

    async def terminate(self) -> None:
        """Have SIGTERM sent once to each process, and wait until all have ended."""
        self._order(messages.TERMINATE)
        await self._until(lambda: self.end is not None)

    async def stop(self) -> None:
        """`terminate` within its grace, and `close`."""
        with trio.move_on_after(self._graces[0]):
            await self.terminate()
        await self.close()

    async def close(self) -> None:
        """Have SIGKILL sent to what is left, and wait, within bounds, for the keeper's exit."""
        if self._closed is None:
            return
        self._order(messages.KILL)
        deadline = Deadline()
        deadline.move_to(trio.current_time() + ABANDONED_GRACE + self._graces[1] + PATIENCE)
        await deadline.passes_before(self._closed, give_time_back)
        self._listening.cancel()
        await self._closed.wait()

    def _kill(self) -> None:
        if not self._one_order_at_a_time.locked():  # No order can follow half of one.
            self._order(messages.KILL)

    @property
    def unaccounted(self) -> bool:
        """After `close`: whether there may be a tree of which no keeper has told the end."""
        return self._folder is not None and self.end is None

    async def _until(self, is_done: Callable[[], bool]) -> None:
        await trio.lowlevel.checkpoint()
        while not is_done() and self._closed is not None and not self._closed.is_set():
            await self._news.park()

    async def _insist(self, order: messages.Message, fd: int | None = None) -> None:
        """Send an order whose cancellation must not end the tree."""
        with trio.move_on_after(PATIENCE, shield=True):
            await self._send(order, fd)

    async def _send(self, order: messages.Message, fd: int | None = None) -> None:
        unsent = memoryview(messages.encode(*order))
        rights = [] if fd is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [fd]))]
        try:
            async with self._one_order_at_a_time:
                with suppress(OSError, trio.ClosedResourceError):  # The listener will learn why.
                    while unsent and self._socket is not None and not self._lost:
                        unsent = unsent[await self._socket.sendmsg([unsent], rights) :]
                        rights = []
        finally:
            if unsent and not self._lost:  # No order can follow half of one.
                self._cut(socket.SHUT_WR)

    def _order(self, word: str) -> None:
        if self._socket is not None and self.end is None:
            try:
                os.write(self._socket.fileno(), messages.encode(word))
            except OSError:
                self._cut(socket.SHUT_WR)

    def _cut(self, how: int) -> None:
        """Leave the keeper to go on alone. Closing would not do, if the host has forked."""
        if self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(how)

    @enable_ki_protection
    async def _listen(self, closed: trio.Event) -> None:
        try:
            with self._listening:
                await self._read_to_the_end()
                if self.unaccounted:
                    self._lose("was killed")
                    with suppress(OSError):
                        await self._have_it_taken_over()
        finally:
            self._wardens.on_kill.discard(self._kill)
            closed.set()
            self._news.unpark_all()

    async def _have_it_taken_over(self) -> None:
        """The tree went to neither keeper nor warden, so a new keeper traces what it can."""
        assert self._folder is not None
        self._taken_over = True
        ward = (*self._graces, self._folder.path, len(self._locks))
        order = messages.encode(messages.TAKE_OVER, *ward, self._leader)
        self._socket = await self._wardens.hire(order, self._locks)
        await self._read_to_the_end()

    async def _read_to_the_end(self) -> None:
        line, decoder = self._socket, messages.Decoder()
        assert line is not None
        try:
            with suppress(ConnectionError):
                while data := await line.recv(4096):
                    decoder.feed(data)
                    for message in decoder:
                        self._note(message)
                    self._news.unpark_all()
        finally:
            self._cut(socket.SHUT_RDWR)
            self._socket = None
            line.close()

    def _note(self, message: messages.Message) -> None:
        match message:
            case (messages.READY, path, adopts_orphans, watches_owner):
                self._folder, self.reach = Folder(path), Reach(adopts_orphans, watches_owner)
            case (messages.SPAWNED, pid, birth):
                self._leader = (pid, birth)
            case (messages.REFUSED, reason):
                self._refused, self._refusal = True, reason
            case (messages.SURVEYED,):
                self._surveyed = True
            case (messages.EXITED, code):
                self.exit_code = code
            case (messages.LOST, how):
                self._lose(how)
            case (messages.ENDED, leftovers, survivors) if self.end is None:
                # The warden cannot tell the leader from the rest.
                if self._lost and not self._taken_over and self._leader and self.exit_code is None:
                    leftovers = max(leftovers - 1, 0)
                self.end = End(leftovers, tuple(survivors))

    def _lose(self, how: str) -> None:
        if not self._lost:
            self._lost = True
            self._on_lost(how)


def raw_command(
    argv: Sequence[str], cwd: str, env: Mapping[str, str]
) -> tuple[list[bytes], bytes, dict[bytes, bytes]]:
    raw_env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return list(map(os.fsencode, argv)), os.fsencode(cwd), raw_env


async def probe() -> Reach:
    """Start a keeper, to learn what it can do on this system. Raises `OSError`."""
    async with KeeperServers() as wardens, open_transparent_nursery() as nursery:
        keeper = KeeperClient(
            wardens, nursery, terminate_grace=0, kill_grace=0, on_lost=lambda _: None
        )
        try:
            await keeper.open(await wardens.swept_root(None), ())
        finally:
            await keeper.close()
    assert keeper.reach is not None
    return keeper.reach
