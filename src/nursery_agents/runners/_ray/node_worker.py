"""The process that runs one supervisor's children on a node, for as long as its lease lasts."""

import math
import os
import signal
from functools import cache
from typing import Final, NoReturn

import trio

from ..._secrets.masker import masker_of
from ..._util.services import Services, open_services
from ...process.duplex import SocketEnd, take_stdin
from . import messages
from .node_sandbox import NodeSandbox
from .packed_launch import unpickle
from .remote_run import RemoteRun

_BEATS_PER_LEASE: Final = 10
_MOST_BACKLOG_BYTES: Final = 16 * 1024 * 1024


def main(*files_of_ray: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, which agents would inherit.
    trio.run(_serve, take_stdin(), files_of_ray)


async def _serve(stdin: int, files_of_ray: tuple[str, ...]) -> None:
    async with trio.open_nursery() as nursery:
        async with open_services() as services, trio.open_nursery() as runs_nursery:
            worker = NodeWorker(SocketEnd(stdin), services, nursery, runs_nursery, files_of_ray)
            nursery.start_soon(worker.listen)
            await worker.retired.wait()
        nursery.cancel_scope.cancel()


def _abandon() -> NoReturn:
    """Exit at once. The keepers then end their trees, as for any supervisor that is killed."""
    os._exit(1)


class NodeWorker:
    """Takes the supervisor's messages on a node, keeps up the lease, and runs each child.

    Args:
        nursery: Where the beats run. They must go on until all children and services have ended.
        runs_nursery: Where the children run.
        files_of_ray: What a sandbox hides of Ray on this node.
    """

    def __init__(
        self,
        supervisor: SocketEnd,
        services: Services,
        nursery: trio.Nursery,
        runs_nursery: trio.Nursery,
        files_of_ray: tuple[str, ...],
    ) -> None:
        self.retired = trio.Event()
        self._supervisor = supervisor
        self._services = services
        self._nursery = nursery
        self._runs_nursery = runs_nursery
        self._files_of_ray = files_of_ray
        self._runs: dict[str, RemoteRun] = {}
        self._decoder = messages.Decoder()
        # The lease has no deadline until the first echo, and no child is sent before that echo.
        self._lease = trio.CancelScope()
        self._timeout = math.inf
        self._pickled_runner = b""
        self._runner = cache(lambda: unpickle(self._pickled_runner, "the runner"))

    async def listen(self) -> None:
        """Take messages. Exit the process if the stream ends or the lease runs out."""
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
                    self._pickled_runner = message.pickled
                    self._timeout = message.timeout
                    self._nursery.start_soon(self._beat)
                case messages.Beat():
                    self._lease.deadline = message.sent + self._timeout
                case messages.Open():
                    self._open(message)
                case messages.Kill():
                    self._services.kill()
                case messages.Retire():
                    self.retired.set()
                case _ if message.child in self._runs:
                    self._runs[message.child].receive(message)

    def _open(self, order: messages.Open) -> None:
        os.environ.update(order.env.items() - os.environ.items())
        only_here = {name: os.environ[name] for name in os.environ.keys() - order.shared_names}
        self._runs[order.child] = RemoteRun(
            order.child,
            order.packed_launch,
            masker_of(only_here),
            self._supervisor,
            self._services,
            self._is_behind,
            NodeSandbox(hidden=self._files_of_ray, forwarded=tuple(order.env)),
        )
        self._runs_nursery.start_soon(self._run_child, order.child)

    async def _run_child(self, child_id: str) -> None:
        closed = await self._runs[child_id].run(self._runner)
        await self._supervisor.wait_for_room()  # Many sessions at once would delay the beats.
        del self._runs[child_id]
        self._supervisor.send(messages.encode(closed))

    def _is_behind(self) -> bool:
        """Whether more events would put the lease at risk, since beats wait behind events."""
        is_late = self._lease.deadline - trio.current_time() < self._timeout * 2 / 3
        backlog = self._supervisor.backlog
        return backlog > _MOST_BACKLOG_BYTES or (is_late and backlog > 0)
