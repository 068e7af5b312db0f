"""A supervisor's use of one cluster: who has which seat, and when to connect anew."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ..._util.services import Services
from ...process.keeper_servers import KeeperServers
from .connection import ClusterOptions, Connection, Reservation
from .messages import Size


class Cluster(trio.abc.AsyncResource):
    def __init__(self, options: ClusterOptions, services: Services) -> None:
        self._wardens = services.get(KeeperServers)
        self._options = options
        self._nursery = services.nursery
        self._connections: list[Connection] = []
        self._seats: dict[str, Reservation] = {}

    @contextmanager
    def seat(self, child_id: str, parent_id: str | None, size: Size) -> Iterator[Reservation]:
        """A subagent shares its parent's, since parents may hold all the cluster and its files."""
        seat = self._seats.get(parent_id or "") or self._connect().reserve(size)
        self._seats[child_id] = seat
        seat.holders += 1
        try:
            yield seat
        finally:
            self._seats.pop(child_id, None)
            seat.holders -= 1
            if not seat.holders:
                seat.connection.release(seat)

    def kill(self) -> None:
        for connection in self._connections:
            connection.kill()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for connection in self._connections:
                await connection.aclose()

    def _connect(self) -> Connection:
        if not self._connections or self._connections[-1].failure is not None:
            self._connections = [each for each in self._connections if not each.gone.is_set()]
            self._connections.append(Connection(self._options, self._wardens, self._nursery))
            self._nursery.start_soon(self._connections[-1].live)
        return self._connections[-1]
