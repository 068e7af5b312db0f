"""Waiting for a store to change: a bell tells of writes, and a closed socket of a death."""

import socket
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._util.scopes import in_thread, open_transparent_nursery
from .._values import events
from .._values.result import Result
from ._database import explained, locate
from ._log import Delta, Entry
from ._reader import Row, open_reader
from ._sockets import Sockets


class Watch(trio.abc.AsyncResource):
    """Call `wait` before each read. The first call returns at once, so no write slips by."""

    def __init__(self, path: Path, child_id: str = "") -> None:
        self._path = path
        self._child_id = child_id
        self._bell: tuple[Sockets, str, socket.socket] | None = None
        self._lines: dict[str, socket.socket | None] = {}  # None to an owner out of reach.

    async def wait(self, rows: Collection[Row]) -> None:
        """Wait until the store, in which `rows` were last read, may say something else."""
        owners = {row.owner for row in rows if not row.status.state.is_terminal}
        if self._bell is None:
            await in_thread(self._hang_bell)
        elif owners == self._lines.keys() or await in_thread(partial(self._connect, owners)):
            async with open_transparent_nursery() as nursery:
                nursery.start_soon(_wait_for_ring, self._bell[2], nursery.cancel_scope)
                for owner, line in self._lines.items():
                    if line is not None:
                        nursery.start_soon(self._wait_for_close, owner, line, nursery.cancel_scope)

    @enable_ki_protection
    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await in_thread(self._close)

    def _hang_bell(self) -> None:
        sockets = Sockets(path := locate(self._path))
        with explained(path):
            name, bell = sockets.hang_bell(self._child_id)
        bell.setblocking(False)
        self._bell = (sockets, name, bell)

    def _connect(self, owners: set[str]) -> bool:
        """Return False if one is out of reach, as it may have died since it was read."""
        assert self._bell is not None
        self._hang_up(self._lines.keys() - owners)
        newcomers = owners - self._lines.keys()
        for owner in newcomers:
            self._lines[owner] = None
            with suppress(OSError):
                self._lines[owner] = self._bell[0].connect(owner)
        return all(self._lines[owner] for owner in newcomers)

    @enable_ki_protection
    async def _wait_for_close(
        self, owner: str, line: socket.socket, scope: trio.CancelScope
    ) -> None:
        with suppress(ConnectionError):
            while True:
                await trio.lowlevel.wait_readable(line)
                if not line.recv(4096):  # Anything else is the owner's greeting.
                    break
        self._hang_up([owner])
        scope.cancel()

    def _hang_up(self, owners: Collection[str]) -> None:
        for owner in owners:
            if (line := self._lines.pop(owner)) is not None:
                line.close()

    def _close(self) -> None:
        self._hang_up(list(self._lines))
        if self._bell is not None:
            sockets, name, bell = self._bell
            sockets.remove(name)
            bell.close()


@enable_ki_protection
async def _wait_for_ring(bell: socket.socket, scope: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(bell)
    with suppress(BlockingIOError):
        while bell.recv(1):
            pass
    scope.cancel()


class Page(NamedTuple):
    row: Row
    events: list[events.Event]
    result: Result[Any] | None


class Follower(trio.abc.AsyncResource):
    """Reads one child's log, each part once. Cancelling a read loses nothing."""

    def __init__(self, path: Path, child_id: str) -> None:
        self._path = path
        self._child_id = child_id
        self._watch = Watch(path, child_id)
        self._rows: list[Row] = []
        self._last: Entry | None = None
        self._is_current = True

    async def next_page(self) -> Page:
        """Wait for news, except the first time."""
        was_current, self._is_current = self._is_current, False  # A cancelled wait may eat a ring.
        if was_current:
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
        self._rows, self._last = [row], entries[-1] if entries else last
        news = [entry.event for entry in entries]
        if last and entries and entries[0].number == last.number:
            seen, now = last.event, news.pop(0)
            if isinstance(seen, Delta) and isinstance(now, Delta) and now.text != seen.text:
                news.insert(0, attrs.evolve(now, text=now.text[len(seen.text) :]))
        status = row.status
        if status.state.is_terminal and not (news and _is_end(news[-1])):
            news.append(
                events.StateChanged(
                    child_id=status.id,
                    at=status.last_event_at,
                    state=status.state,
                    stop_reason=status.stop_reason,
                )
            )
        return Page(row, news, result)


def _is_end(event: events.Event) -> bool:
    return isinstance(event, events.StateChanged) and event.state.is_terminal
