"""Waiting for a store to change, without polling.

An owner sends a datagram to each watcher after a write. An owner's death closes its connections.
"""

import socket
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._util.scopes import open_transparent_nursery
from .._util.threads import in_thread
from .._values import events
from .._values.result import Result
from ._database import explained
from ._files import locate
from ._log import Entry
from ._reader import Row, open_reader
from ._sockets import Sockets


class _Inbox(NamedTuple):
    """The socket on which a watch is notified of writes, and where that socket is."""

    sockets: Sockets
    name: str
    receiver: socket.socket


class Watch(trio.abc.AsyncResource):
    """Waits for changes to one child in a store, or by default to any child.

    Call `wait` before each read. The first call only starts listening, so no write is missed.
    """

    def __init__(self, path: Path, child_id: str = "") -> None:
        self._path = path
        self._child_id = child_id
        self._inbox: _Inbox | None = None
        self._connections: dict[str, socket.socket | None] = {}  # None for an unreachable owner.

    async def wait(self, rows: Collection[Row]) -> None:
        """Wait until the store may have changed. `rows` are what the caller last read."""
        await self.wait_for({row.owner for row in rows if not row.status.state.is_terminal})

    async def wait_for(self, owners: set[str]) -> None:
        """Wait until the store may have changed, or until any of `owners` is gone."""
        if self._inbox is None:
            await in_thread(self._open_inbox)
        elif owners == self._connections.keys() or await in_thread(partial(self._connect, owners)):
            async with open_transparent_nursery() as nursery:
                scope = nursery.cancel_scope
                nursery.start_soon(_wait_for_write, self._inbox.receiver, scope)
                for owner, connection in self._connections.items():
                    if connection is not None:
                        nursery.start_soon(self._wait_for_close, owner, connection, scope)

    @enable_ki_protection
    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await in_thread(self._close)

    def _open_inbox(self) -> None:
        path = locate(self._path)
        sockets = Sockets(path)
        with explained(path):
            name, receiver = sockets.bind_watcher(self._child_id)
        receiver.setblocking(False)
        self._inbox = _Inbox(sockets, name, receiver)

    def _connect(self, owners: set[str]) -> bool:
        """Keep connections to exactly `owners`. Return whether every new owner was reached.

        An unreachable owner may have died since the last read, so the caller must read again.
        """
        assert self._inbox is not None
        self._disconnect(self._connections.keys() - owners)
        new_owners = owners - self._connections.keys()
        for owner in new_owners:
            self._connections[owner] = None
            with suppress(OSError):
                self._connections[owner] = self._inbox.sockets.connect(owner)
        return all(self._connections[owner] for owner in new_owners)

    @enable_ki_protection
    async def _wait_for_close(
        self, owner: str, connection: socket.socket, scope: trio.CancelScope
    ) -> None:
        with suppress(ConnectionError):
            while True:
                await trio.lowlevel.wait_readable(connection)
                if not connection.recv(4096):  # Any data is the owner's greeting.
                    break
        self._disconnect([owner])
        scope.cancel()

    def _disconnect(self, owners: Collection[str]) -> None:
        for owner in owners:
            connection = self._connections.pop(owner)
            if connection is not None:
                connection.close()

    def _close(self) -> None:
        self._disconnect(list(self._connections))
        if self._inbox is not None:
            self._inbox.sockets.remove(self._inbox.name)
            self._inbox.receiver.close()


@enable_ki_protection
async def _wait_for_write(receiver: socket.socket, scope: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(receiver)
    with suppress(BlockingIOError):
        while receiver.recv(1):
            pass
    scope.cancel()


class Page(NamedTuple):
    """One read of a child: its row, its events since the last read, and its result if any."""

    row: Row
    events: list[events.Event]
    result: Result[Any] | None


class Follower(trio.abc.AsyncResource):
    """Reads one child's log as it grows, each part once. Cancelling a read loses nothing."""

    def __init__(self, path: Path, child_id: str) -> None:
        self._path = path
        self._child_id = child_id
        self._watch = Watch(path, child_id)
        self._rows: list[Row] = []
        self._last: Entry | None = None
        self._is_current = True

    async def next_page(self) -> Page:
        """Wait for a change, and read. The first call does not wait."""
        if self._is_current:
            # A cancelled wait may have used up a notice, so the next call must read at once.
            self._is_current = False
            await self._watch.wait(self._rows)
        return await self.read()

    async def read(self) -> Page:
        page = await in_thread(self._read)
        self._is_current = True
        return page

    async def aclose(self) -> None:
        await self._watch.aclose()

    def _read(self) -> Page:
        last = self._last
        with open_reader(self._path, self._child_id) as reader:
            row = reader.row(self._child_id)
            entries = reader.log(self._child_id, last.number if last else 0)
            result = reader.result(self._child_id)
        self._rows = [row]
        if entries:
            self._last = entries[-1]
        new_events = [entry.event for entry in entries]
        if last and entries and entries[0].number == last.number:
            # The last entry has been read before, but a delta may have grown since.
            seen = last.event
            now = new_events.pop(0)
            if (
                isinstance(seen, events.Delta)
                and isinstance(now, events.Delta)
                and now.text != seen.text
            ):
                new_events.insert(0, attrs.evolve(now, text=now.text[len(seen.text) :]))
        status = row.status
        if status.state.is_terminal and not (new_events and _is_end(new_events[-1])):
            # An orphan's log has no end, and a failed write may have lost the end.
            new_events.append(
                events.StateChanged(
                    child_id=status.id,
                    at=status.last_event_at,
                    state=status.state,
                    stop_reason=status.stop_reason,
                )
            )
        return Page(row, new_events, result)


def _is_end(event: events.Event) -> bool:
    return isinstance(event, events.StateChanged) and event.state.is_terminal
