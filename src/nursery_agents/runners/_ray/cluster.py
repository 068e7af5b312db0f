"""A supervisor's use of one Ray cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ..._util.services import Services
from ...process.keeper_servers import KeeperServers
from .connection import ClusterOptions, Connection, Reservation
from .messages import Size


class Cluster(trio.abc.AsyncResource):
    """Keeps each child's reservation, and connects to Ray anew when a connection has failed."""

    def __init__(self, options: ClusterOptions, services: Services) -> None:
        self._keeper_servers = services.get(KeeperServers)
        self._options = options
        self._nursery = services.nursery
        self._connections: list[Connection] = []
        self._reservations: dict[str, Reservation] = {}  # By the child's id.

    @contextmanager
    def reservation_for(
        self, child_id: str, parent_id: str | None, size: Size
    ) -> Iterator[Reservation]:
        """Hold a reservation for a child. The caller must still wait until Ray has granted it.

        A subagent shares its parent's reservation. Parents that wait for their subagents may hold
        the whole cluster, and a subagent needs the files on its parent's node.
        """
        reservation = self._reservations.get(parent_id or "") or self._connect().reserve(size)
        self._reservations[child_id] = reservation
        try:
            with reservation.held():
                yield reservation
        finally:
            self._reservations.pop(child_id, None)

    def kill(self) -> None:
        for connection in self._connections:
            connection.kill()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for connection in self._connections:
                await connection.aclose()

    def _connect(self) -> Connection:
        """Return the latest connection, or a new connection if the latest has failed."""
        if not self._connections or self._connections[-1].failure is not None:
            self._connections = [each for each in self._connections if not each.gone.is_set()]
            self._connections.append(Connection(self._options, self._keeper_servers, self._nursery))
            self._nursery.start_soon(self._connections[-1].run)
        return self._connections[-1]
