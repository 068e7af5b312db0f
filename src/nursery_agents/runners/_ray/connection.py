"""The supervisor's connection to Ray, through a relay process that runs under a keeper."""

import itertools
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._util.scopes import open_transparent_nursery
from ..._util.threads import in_thread
from ..._values.lifecycle import StopReason
from ..._values.refusals import NO_CLUSTER
from ..._values.reports import Failed
from ...pi import explain
from ...process.duplex import Duplex
from ...process.environment import environment
from ...process.keeper_servers import KeeperServers
from ...process.limits import descriptors, name_limit
from ...process.python import command_for
from .._contained_process import ContainedProcess
from .._graces import Graces
from . import messages
from .link import Link

_DESCRIPTORS: Final = 3
_CONNECT_SECONDS: Final = 120.0
# Below `uv run`, Ray would upload the relay's working folder, and run uv on each node.
_NO_UPLOAD: Final = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_PRIVATE_RAY: Final = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: listen on loopback alone.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
}


@attrs.frozen
class ClusterOptions:
    """What a `RayRunner` sets for its connections. An `address` of None means a private Ray."""

    address: str | None
    pickled_runner: bytes = attrs.field(repr=False)
    node_timeout: float


class Reservation:
    """Room on a node, for a child and its subagents.

    Attributes:
        node: None until Ray has granted the room.
        losses_when_granted: How often that node had been lost by then.
    """

    def __init__(self, connection: "Connection", number: int, size: messages.Size) -> None:
        self.number = number
        self.node: messages.Node | None = None
        self.losses_when_granted = 0
        self._connection = connection
        self._size = size
        self._holders = 0
        self._is_too_big = False
        self._news = trio.lowlevel.ParkingLot()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the room during the block. The room is released when its last holder leaves."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if self._holders == 0:
                self._connection.release(self)

    async def wait(self, remark: Callable[[str], None]) -> Link | Failed:
        """Wait for the room, and return the link to its node, or why there will be none."""
        while self._connection.failure is None and self.node is None:
            await self._news.park()
            if self._is_too_big and self.node is None:
                memory = f" and {self._size.memory:,.0f} bytes" if self._size.memory else ""
                lack = f"no node has {self._size.cpus:g} CPUs{memory} in all"
                if self._connection.is_private:
                    why = f"{lack}, and a private Ray has only this machine"
                    return Failed(StopReason.SPAWN_ERROR, why)
                remark(f"{lack}, so it waits for the cluster to get one")
        if self._connection.failure is not None:
            return self._connection.failure
        assert self.node is not None
        return self._connection.link_to(self.node)

    def note_granted(self, node: messages.Node, losses: int) -> None:
        self.node = node
        self.losses_when_granted = losses
        self.wake()

    def note_too_big(self) -> None:
        self._is_too_big = True
        self.wake()

    def wake(self) -> None:
        """Have the tasks that are in `wait` look again."""
        self._news.unpark_all()


class Connection:
    """One relay process, with the reservations and the links that go through that relay.

    Run `run` in a task. That task ends when the relay has failed, or on `aclose`.

    Attributes:
        failure: Once the relay has failed, the report for each child that depended on the relay.
        gone: Set once all of the relay's processes have ended.
    """

    def __init__(
        self, options: ClusterOptions, keeper_servers: KeeperServers, nursery: trio.Nursery
    ) -> None:
        self.is_private = options.address is None
        self.failure: Failed | None = None
        self.gone = trio.Event()
        self._options = options
        self._keeper_servers = keeper_servers
        self._nursery = nursery
        self._relay = Duplex()
        self._decoder = messages.Decoder()
        self._numbers = itertools.count()
        self._reservations: dict[int, Reservation] = {}
        self._links: dict[int, Link] = {}
        self._newest_link: dict[messages.Node, Link] = {}
        self._losses: Counter[messages.Node] = Counter()
        self._is_connected = False
        self._deadline = Deadline()
        self._should_end = trio.Event()

    def reserve(self, size: messages.Size) -> Reservation:
        """Ask the relay for room on some node."""
        reservation = Reservation(self, next(self._numbers), size)
        self._reservations[reservation.number] = reservation
        self._relay.send(messages.encode(messages.Reserve(reservation.number, size)))
        return reservation

    def release(self, reservation: Reservation) -> None:
        """Give the room back. The relay may reuse the room, unless its node has been lost since."""
        del self._reservations[reservation.number]
        node = reservation.node
        is_reusable = node is None or self._losses[node] == reservation.losses_when_granted
        self._relay.send(messages.encode(messages.Release(reservation.number, is_reusable)))

    def link_to(self, node: messages.Node) -> Link:
        """Return a link to the node. Add a child to the link before the next checkpoint."""
        link = self._newest_link.get(node)
        if link is None or not link.takes_children:
            number = next(self._numbers)
            runner = messages.Runner(self._options.pickled_runner, self._options.node_timeout)
            link = Link(number, node, runner, self._relay, self._note_loss)
            self._links[number] = self._newest_link[node] = link
            self._nursery.start_soon(self._run_link, number, link)
        return link

    def kill(self) -> None:
        """Have every node kill the processes of this supervisor's children."""
        for link in self._links.values():
            link.send(messages.Kill())

    async def aclose(self) -> None:
        """End the node workers, and then the relay."""
        links = list(self._links.values())
        for link in links:
            link.retire()
        for link in links:
            await link.gone.wait()
        self._should_end.set()
        await self.gone.wait()

    @enable_ki_protection
    async def run(self) -> None:
        """Start the relay, watch it, and end it. This is shielded from cancellation."""
        try:
            with trio.CancelScope(shield=True), descriptors().overdraw(_DESCRIPTORS):
                async with open_transparent_nursery() as nursery:
                    await self._run_process(nursery)
        finally:
            self.gone.set()

    async def _run_process(self, nursery: trio.Nursery) -> None:
        process = ContainedProcess(
            self._relay,
            self._keeper_servers,
            nursery,
            Graces(),
            on_keeper_lost=lambda how: self._fail(f"lost its keeper, which {how}"),
            is_spared=True,  # After a kill, the relay must still bring the children's last reports.
        )
        try:
            await self._start(process)
            nursery.start_soon(self._serve, process)
            if await self._deadline.passes_before(self._should_end, give_time_back):
                self._fail(f"got no answer within {_CONNECT_SECONDS:g} s")
        except OSError as error:
            self._fail(f"could not be started: {error}")
        finally:
            await process.kill()  # Ray takes back all that a dead driver had.

    async def _start(self, process: ContainedProcess[Duplex]) -> None:
        # The path in TMPDIR may be too long for the sockets that Ray makes far below it.
        folders = await process.open(os.environ.get("RAY_TMPDIR", "/tmp"))
        private = {**_PRIVATE_RAY, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        command = command_for(f"{__package__}.relay", self._options.address or "", folders.own)
        # If some other setting has Ray upload the working folder, Ray finds nothing there.
        empty = os.path.join(folders.own, "empty")
        await in_thread(partial(os.mkdir, empty))
        env = environment(private if self.is_private else {}, _NO_UPLOAD)
        await process.spawn(command, empty, env)
        self._deadline.move_to(trio.current_time() + _CONNECT_SECONDS)

    @enable_ki_protection
    async def _serve(self, process: ContainedProcess[Duplex]) -> None:
        await process.serve(self._receive)
        self._fail(explain.describe_exit(process.keeper.exit_code, self._relay.printed))

    @enable_ki_protection
    async def _run_link(self, number: int, link: Link) -> None:
        await link.run()
        del self._links[number]
        if self._newest_link.get(link.node) is link:
            del self._newest_link[link.node]

    def _receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            match message:
                case messages.Connected():
                    self._is_connected = True
                    self._deadline.move_to(float("inf"))
                case messages.Granted(number, node) if number in self._reservations:
                    self._reservations[number].note_granted(node, self._losses[node])
                case messages.TooBig(number) if number in self._reservations:
                    self._reservations[number].note_too_big()
                case messages.Carry(number, piece) if number in self._links:
                    self._links[number].receive(piece)
                case messages.Broken(number, failure, has_exited) if number in self._links:
                    self._links[number].lose(failure, has_exited=has_exited)

    def _note_loss(self, node: messages.Node) -> None:
        self._losses[node] += 1

    def _fail(self, how: str) -> None:
        """Fail every child on this connection. `how` completes a sentence about the relay."""
        if self.failure is not None:
            return
        how = name_limit(f"the process that speaks to it {how}")
        if self._is_connected:
            self.failure = Failed(StopReason.NODE_LOST, f"Ray was lost: {how}")
        else:
            where = f" at {self._options.address}" if self._options.address else ""
            self.failure = Failed(StopReason.SPAWN_ERROR, f"{NO_CLUSTER}{where}: {how}")
        self._should_end.set()
        for reservation in self._reservations.values():
            reservation.wake()
        for link in self._links.values():
            link.lose(self.failure)
