"""One relay under a keeper, with the seats and the links that go through it."""

import itertools
import os
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._util.scopes import in_thread, open_transparent_nursery
from ..._values.lifecycle import StopReason
from ..._values.refusals import NO_CLUSTER
from ..._values.reports import Failed
from ...pi import explain
from ...pi.settings import environment
from ...process.duplex import Duplex
from ...process.keeper_client import KeeperClient
from ...process.keeper_servers import KeeperServers
from ...process.limits import descriptors, name_limit
from ...process.python import command_for
from .._ladder import Graces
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
    address: str | None
    pickled_runner: bytes = attrs.field(repr=False)
    node_timeout: float


class Reservation:
    """Room on a node, for a child and its subagents."""

    def __init__(self, connection: "Connection", number: int, size: messages.Size) -> None:
        self.connection = connection
        self.number = number
        self.size = size
        self.holders = 0
        self.node: messages.Node | None = None
        self.losses = 0  # Those of its node, when it was granted.
        self.is_too_big = False
        self.news = trio.lowlevel.ParkingLot()

    async def wait(self, remark: Callable[[str], None]) -> Link | Failed:
        while (failure := self.connection.failure) is None and self.node is None:
            await self.news.park()
            if self.is_too_big and self.node is None:
                memory = f" and {self.size.memory:,.0f} bytes" if self.size.memory else ""
                lack = f"no node has {self.size.cpus:g} CPUs{memory} in all"
                if self.connection.is_private:
                    why = f"{lack}, and a private Ray has only this machine"
                    return Failed(StopReason.SPAWN_ERROR, why)
                remark(f"{lack}, so it waits for the cluster to get one")
        if failure is not None:
            return failure
        assert self.node is not None
        return self.connection.link_to(self.node)


class Connection:
    """Run `live` in a task. It ends when the relay has failed, or on `aclose`."""

    def __init__(
        self, options: ClusterOptions, wardens: KeeperServers, nursery: trio.Nursery
    ) -> None:
        self.is_private = options.address is None
        self.failure: Failed | None = None
        self.gone = trio.Event()
        self._options = options
        self._wardens = wardens
        self._nursery = nursery
        self._relay = Duplex()
        self._decoder = messages.Decoder()
        self._numbers = itertools.count()
        self._seats: dict[int, Reservation] = {}
        self._links: dict[int, Link] = {}
        self._newest: dict[messages.Node, Link] = {}
        self._losses: Counter[messages.Node] = Counter()
        self._is_connected = False
        self._deadline = Deadline()
        self._ending = trio.Event()

    def reserve(self, size: messages.Size) -> Reservation:
        seat = Reservation(self, next(self._numbers), size)
        self._seats[seat.number] = seat
        self._relay.send(messages.encode(messages.Reserve(seat.number, size)))
        return seat

    def release(self, seat: Reservation) -> None:
        del self._seats[seat.number]
        is_sound = seat.node is None or self._losses[seat.node] == seat.losses
        self._relay.send(messages.encode(messages.Release(seat.number, is_sound)))

    def link_to(self, node: messages.Node) -> Link:
        """Have it welcome a guest before the next checkpoint."""
        if node not in self._newest or not self._newest[node].takes_guests:
            runner = messages.Runner(self._options.pickled_runner, self._options.node_timeout)
            link = Link(number := next(self._numbers), node, runner, self._relay, self._note_loss)
            self._links[number] = self._newest[node] = link
            self._nursery.start_soon(self._keep, number, link)
        return self._newest[node]

    def kill(self) -> None:
        for link in self._links.values():
            link.send(messages.Kill())

    async def aclose(self) -> None:
        for link in (links := [*self._links.values()]):
            link.retire()
        for link in links:
            await link.gone.wait()
        self._ending.set()
        await self.gone.wait()

    @enable_ki_protection
    async def live(self) -> None:
        with trio.CancelScope(shield=True), ExitStack() as at_last:
            at_last.callback(self.gone.set)
            at_last.enter_context(descriptors().overdraw(_DESCRIPTORS))
            at_last.enter_context(closing(self._relay))
            async with open_transparent_nursery() as nursery:
                keeper = KeeperClient(
                    self._wardens,
                    nursery,
                    terminate_grace=Graces().terminate,
                    kill_grace=Graces().kill,
                    on_lost=lambda how: self._fail(f"lost its keeper, which {how}"),
                )
                keeper.is_spared = True  # It brings the news of the children's ends.
                try:
                    await self._start(keeper)
                    nursery.start_soon(self._serve, keeper)
                    if await self._deadline.passes_before(self._ending, give_time_back):
                        self._fail(f"got no answer within {_CONNECT_SECONDS:g} s")
                except OSError as error:
                    self._fail(f"could not be started: {error}")
                finally:
                    await keeper.close()  # Ray takes back all that a dead driver had.

    async def _start(self, keeper: KeeperClient) -> None:
        # Not TMPDIR, which may be too long for the sockets that Ray makes far below it.
        root = await self._wardens.swept_root(os.environ.get("RAY_TMPDIR", "/tmp"))
        folder = await keeper.open(root, self._relay.far_ends)
        self._relay.close_far_ends()
        private = {**_PRIVATE_RAY, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        command = command_for(f"{__package__}.relay", self._options.address or "", folder)
        # Whatever else has Ray upload the working folder finds nothing in this one.
        empty = os.path.join(folder, "empty")
        await in_thread(partial(os.mkdir, empty))
        env = environment(private if self.is_private else {}, _NO_UPLOAD)
        await keeper.spawn(command, empty, env)
        self._deadline.move_to(trio.current_time() + _CONNECT_SECONDS)

    @enable_ki_protection
    async def _serve(self, keeper: KeeperClient) -> None:
        await self._relay.serve(self._receive, keeper.wait_for_exit)
        self._fail(explain.exit_and_last_words(keeper.exit_code, self._relay.printed))

    @enable_ki_protection
    async def _keep(self, number: int, link: Link) -> None:
        await link.live()
        del self._links[number]
        if self._newest.get(link.node) is link:
            del self._newest[link.node]

    def _receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            match message:
                case messages.Connected():
                    self._is_connected = True
                    self._deadline.move_to(float("inf"))
                case messages.Granted() if seat := self._seats.get(message.seat):
                    seat.node, seat.losses = message.node, self._losses[message.node]
                    seat.news.unpark_all()
                case messages.TooBig() if seat := self._seats.get(message.seat):
                    seat.is_too_big = True
                    seat.news.unpark_all()
                case messages.Carry() if link := self._links.get(message.link):
                    link.receive(message.data)
                case messages.Broken() if link := self._links.get(message.link):
                    link.lose(message.failure, has_exited=message.has_exited)

    def _note_loss(self, node: messages.Node) -> None:
        self._losses[node] += 1

    def _fail(self, how: str) -> None:
        if self.failure is not None:
            return
        how = name_limit(f"the process that speaks to it {how}")
        if self._is_connected:
            self.failure = Failed(StopReason.NODE_LOST, f"Ray was lost: {how}")
        else:
            where = f" at {self._options.address}" if self._options.address else ""
            self.failure = Failed(StopReason.SPAWN_ERROR, f"{NO_CLUSTER}{where}: {how}")
        self._ending.set()
        for seat in self._seats.values():
            seat.news.unpark_all()
        for link in self._links.values():
            link.lose(self.failure)
