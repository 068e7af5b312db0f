"""The relay: the process that is Ray's driver, and carries messages between supervisor and nodes.

Ray blocks, sets signal handlers, and exits when it loses the head. So Ray is kept out of the
supervisor's process.
"""

import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Final
from unittest import mock

import ray
import trio
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..._util.text import one_line
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed
from ...process.duplex import Outbox, SocketEnd, take_stdin
from . import messages
from .node_actor import CHUNK_BYTES, NodeActor, this_build
from .reservations import Reservations, outcome

_PROBE_SECONDS: Final = 10.0
_QUIET: Final[dict[str, Any]] = {"log_to_driver": False, "logging_level": "error"}
_SMALLEST_OBJECT_STORE: Final = 80 * 1024 * 1024  # Nothing is put there.


def main(address: str, folder: str) -> None:
    """Join the cluster at `address` or, if that is empty, start a private Ray in `folder`."""
    stdin = take_stdin()
    try:
        with _without_import_path():
            if address:
                _join(address)
            else:
                _start_private_ray(folder)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {one_line(str(error), 500)}")
    trio.run(_serve, stdin)


def without_api_server() -> Any:
    """Return a context manager within which a head starts without its dashboard process.

    Ray starts that process even with no dashboard and with usage reporting off. The process then
    asks the clouds' metadata addresses where it is, and tells Ray's makers that reporting is off.
    """
    return mock.patch("ray._private.node.Node.start_api_server")


def _without_import_path() -> Any:
    """Return a context manager that keeps this process's working folder off the nodes' `sys.path`.

    That folder is temporary, so on another node any user could make a folder with its path.
    """
    return mock.patch("ray.job_config.JobConfig._runtime_env_has_working_dir", return_value=True)


def _start_private_ray(folder: str) -> None:
    with without_api_server():
        ray.init(
            "local",
            include_dashboard=False,
            **_QUIET,
            object_store_memory=_SMALLEST_OBJECT_STORE,
            _temp_dir=folder,
        )


def _join(address: str) -> None:
    if address != "auto":  # If nothing listens there, Ray would go on trying for many minutes.
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
    ray.init(address, **_QUIET)


async def _serve(stdin: int) -> None:
    async with trio.open_nursery() as nursery:
        relay = _Relay(SocketEnd(stdin), nursery)
        await relay.serve()
        nursery.cancel_scope.cancel()


class _Relay:
    """Follows the supervisor's orders: reserves room, and carries each link through an actor."""

    def __init__(self, supervisor: SocketEnd, nursery: trio.Nursery) -> None:
        self._supervisor = supervisor
        self._nursery = nursery
        self._decoder = messages.Decoder()
        self._reservations = Reservations(nursery, self._tell)
        self._links: dict[int, tuple[Outbox, trio.CancelScope]] = {}
        self._actor_class: Any = ray.remote(NodeActor)
        self._build = this_build()

    async def serve(self) -> None:
        self._tell(messages.Connected())
        await self._supervisor.exchange(self._receive)

    def _tell(self, message: object) -> None:
        self._supervisor.send(messages.encode(message))

    def _receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            match message:
                case messages.Reserve(number, size):
                    self._reservations.reserve(number, size)
                case messages.Release(number, is_reusable):
                    self._reservations.release(number, is_reusable=is_reusable)
                case messages.Connect(link, node):
                    self._links[link] = (Outbox(), trio.CancelScope())
                    self._nursery.start_soon(self._carry, link, node, *self._links[link])
                case messages.Carry(link, piece):
                    self._links[link][0].send(piece)
                case messages.Drop(link):
                    self._links.pop(link)[1].cancel()

    async def _carry(
        self, link: int, node: messages.Node, outbox: Outbox, until_dropped: trio.CancelScope
    ) -> None:
        """Start an actor on the node, and carry the link's bytes both ways until it is dropped."""
        options = self._actor_class.options(
            num_cpus=0,
            max_concurrency=2,
            enable_task_events=False,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        )
        actor = await trio.to_thread.run_sync(options.remote, self._build)
        with until_dropped:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(outbox.empty_into, partial(_push, actor.push.remote))
                self._tell(await self._pull(link, node, actor.pull.remote))
                outbox.discard()
        await trio.to_thread.run_sync(ray.kill, actor)

    async def _pull(
        self, link: int, node: messages.Node, pull: Callable[[], Any]
    ) -> messages.Broken:
        """Pass on the worker's bytes until the link breaks, and return the news of the break."""
        try:
            while True:
                data = await outcome(pull())
                if not data:
                    break
                self._tell(messages.Carry(link, data))
                await self._supervisor.wait_for_room()
        except RayError as error:
            return messages.Broken(link, _explain(node, error), has_exited=False)
        how = f"the process that ran the children on the node {node.name} has ended; see Ray's log"
        return messages.Broken(link, Failed(StopReason.NODE_LOST, how), has_exited=True)


async def _push(push: Callable[[bytes], Any], data: bytearray) -> int:
    """Send the first chunk of `data` to a worker, and return the chunk's length."""
    try:
        await outcome(push(bytes(data[:CHUNK_BYTES])))
    except RayError:
        # `_pull` gets the same error and reports it. Bytes that follow a gap would be of no use.
        await trio.sleep_forever()
    return min(len(data), CHUNK_BYTES)


def _explain(node: messages.Node, error: RayError) -> Failed:
    last_words = one_line(str(error).strip().rpartition("\n")[2], 500)
    if isinstance(error, RayActorError) and error.actor_init_failed:
        why = f"the node {node.name} needs the same nursery-agents as this program: {last_words}"
        return Failed(StopReason.SPAWN_ERROR, why)
    return Failed(StopReason.NODE_LOST, f"the node {node.name} was lost: {last_words}")
