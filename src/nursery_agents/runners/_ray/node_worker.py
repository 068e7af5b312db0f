"""The process that runs one supervisor's children on a node, for as long as its lease lasts."""

import math
import os
import signal
from functools import cache
from typing import Final, NoReturn

import trio

from ..._secrets.masker import masker_of
from ..._util.services import Services, open_services
from ...process.duplex import End, take_stdin
from . import messages
from .packed_launch import unpickle
from .remote_run import RemoteRun

_BEATS_PER_LEASE: Final = 10
_MOST_BACKLOG_BYTES: Final = 16 * 1024 * 1024


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, which agents would inherit.
    trio.run(_serve, take_stdin())


async def _serve(line: int) -> None:
    async with trio.open_nursery() as nursery:
        async with open_services() as services, trio.open_nursery() as visits:
            outpost = NodeWorker(End(line), services, nursery, visits)
            nursery.start_soon(outpost.listen)
            await outpost.retired.wait()
        nursery.cancel_scope.cancel()


def _abandon() -> NoReturn:
    """The keepers end their trees, as they do for any supervisor that is killed."""
    os._exit(1)


class NodeWorker:
    def __init__(
        self, supervisor: End, services: Services, nursery: trio.Nursery, visits: trio.Nursery
    ) -> None:
        self.retired = trio.Event()
        self._supervisor = supervisor
        self._services = services
        self._nursery = nursery
        self._visits_nursery = visits
        self._visits: dict[str, RemoteRun] = {}
        self._decoder = messages.Decoder()
        self._lease = trio.CancelScope()  # It begins with the first echo, and no child is earlier.
        self._timeout = math.inf
        self._pickled_runner = b""
        self._runner = cache(lambda: unpickle(self._pickled_runner, "the runner"))

    async def listen(self) -> None:
        with self._lease:
            await self._supervisor.exchange(self._receive)
        _abandon()

    async def _beat(self) -> None:
        while True:
            self._supervisor.send(messages.encode(messages.Beat(trio.current_time())))
            await trio.sleep(self._timeout / _BEATS_PER_LEASE)

    def _receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            match message:
                case messages.Runner():
                    self._pickled_runner, self._timeout = message
                    self._nursery.start_soon(self._beat)
                case messages.Beat():
                    self._lease.deadline = message.sent + self._timeout
                case messages.Open(child_id, parcel, env, shared_names):
                    os.environ.update(env.items() - os.environ.items())
                    own = {name: os.environ[name] for name in os.environ.keys() - shared_names}
                    self._visits[child_id] = RemoteRun(
                        child_id,
                        parcel,
                        masker_of(own),
                        self._supervisor,
                        self._services,
                        self._is_behind,
                    )
                    self._visits_nursery.start_soon(self._host, child_id)
                case messages.Kill():
                    self._services.kill()
                case messages.Retire():
                    self.retired.set()
                case _ if message.child in self._visits:
                    self._visits[message.child].receive(message)

    async def _host(self, child_id: str) -> None:
        closed = await self._visits[child_id].live(self._runner)
        await self._supervisor.wait_for_room()  # Or many sessions would hold up the beats.
        del self._visits[child_id]
        self._supervisor.send(messages.encode(closed))

    def _is_behind(self) -> bool:
        """Whether more events would put the lease at risk, since the beats wait behind them."""
        is_late = self._lease.deadline - trio.current_time() < self._timeout * 2 / 3
        backlog = self._supervisor.backlog
        return backlog > _MOST_BACKLOG_BYTES or (is_late and backlog > 0)
