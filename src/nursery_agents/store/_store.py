"""`Store`, through which any process reads a store and commands its children."""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from pathlib import Path
from typing import Final, TypeVar

import trio

from .._util.errors import ChildFinishedError, require_count, require_seconds, require_text
from .._util.public import public_in
from .._util.threads import in_thread
from .._values import events
from .._values.context import state_folder
from .._values.lifecycle import State
from .._values.result import Result
from .._values.task_record import TaskRecord
from ..process.support import require_posix
from . import _control
from ._batch_rows import find_batch_name, find_child, read_batch_rows
from ._database import StoreError
from ._files import locate
from ._pruning import Pruning, delete, plan_pruning
from ._reader import Reader, Row, open_reader, open_transaction
from ._redirection import redirected
from ._status import ChildStatus
from ._watch import Follower, Watch
from ._writer import await_own_writes

_T = TypeVar("_T")
STORE_VARIABLE: Final = "NURSERY_AGENTS_STORE"


@public_in("nursery_agents.store")
class Store:
    """Reads a store, and passes commands to the supervisors that write to the store.

    A `Store` holds nothing open. A `child` argument is a child's id or the start of an id, a
    session's id or path, or a task's key. A session stands for the child that is at work on it, or
    else for the last child that was not refused the session. In a batch, a key stands for its row's
    live child, or else for the child that has the row's result. Every method may raise
    `StoreError`, as for a name that fits no child or several.

    Args:
        path: An SQLite file, or a folder with `store.db` in it. Default: the command line's store,
            which `NURSERY_AGENTS_STORE` names, or else is in the user's state folder.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        require_posix()
        if path is None:
            path = os.environ.get(STORE_VARIABLE) or state_folder() / "store.db"
        if "\0" in require_text("the store's path", os.fspath(path)):
            raise ValueError("the store's path contains NUL")
        named = path._named if isinstance(path, Store) else path
        self._named: Path = Path(os.path.expanduser(named)).absolute()

    @property
    def path(self) -> Path:
        """The store's absolute path. Under `testing.override`, the path of its private stand-in."""
        return redirected(self._named)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    async def children(self, *, recent: int | None = None) -> list[ChildStatus]:
        """Return all children, oldest first. With `recent`, the live ones and that many others."""
        return [row.status for row in await self._rows(recent)]

    def watch(
        self, *, recent: int | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[list[ChildStatus]]]:
        """Open a block that iterates over the value of `children`, now and after each change."""
        return aclosing(self._watch(recent))

    async def status(self, child: str) -> ChildStatus:
        """Return the status of one child, live or ended."""
        return (await self._find(child)).status

    async def result(self, child: str) -> Result | None:
        """Return the child's result, or None if it has not ended or no result was stored."""
        status = await self.status(child)
        result = await self._read(lambda reader: reader.result(status.id))
        if result is not None and status.detached:
            await self._mark_read(status.id)
        return result

    async def results(self, *, batch: str) -> list[Result]:
        """Return the current result of each row of a batch, in the order of the rows' first runs.

        After a resume or a revision, a row has the result that took the place of the earlier one. A
        row that was cancelled has its cancelled result. A row with no result is left out: one that
        has not started, is still at work or is orphaned. So is a row that the `batch` command's
        input no longer has.
        """
        require_text("batch", batch)

        def read(reader: Reader) -> list[Result]:
            rows = read_batch_rows(reader, find_batch_name(reader, batch, exactly=True))
            results = (reader.result(row.current.status.id) for row in rows if not row.is_dropped)
            return [result for result in results if result is not None]

        return await self._read(read)

    def log(
        self, child: str, *, follow: bool = False
    ) -> AbstractAsyncContextManager[AsyncIterator[events.Event]]:
        """Open a block that iterates over the child's events so far or, with `follow`, all."""
        return aclosing(self._log(require_text("the id", child), follow))

    async def cancel(self, child: str, initiator: str = "user") -> ChildStatus:
        """Have the child's supervisor cancel the child, and return its status after the teardown.

        A child that has ended is left as it is. If this call is cancelled, the child may or may not
        have been cancelled.
        """
        require_text("initiator", initiator)
        row = await self._find(child)
        if row.status.state is State.ORPHANED:
            raise StoreError(_explain_orphan(row))
        asked = None
        async with Follower(self.path, row.status.id) as follower:
            while not row.status.state.is_terminal:
                if row.owner != asked:  # The owner changes when a detached child is handed over.
                    asked = row.owner
                    try:
                        with suppress(ChildFinishedError):
                            await _control.send_command(self.path, row, "cancel", initiator)
                    except StoreError:
                        row = (await follower.read()).row
                        if row.owner == asked and not row.status.state.is_terminal:
                            raise
                row = (await follower.next_page()).row
        return row.status

    async def steer(self, child: str, text: str) -> None:
        """Do `Child.steer` through the child's supervisor. May raise `ChildFinishedError`."""
        await self._send(child, "steer", text)

    async def follow_up(self, child: str, text: str) -> None:
        """Do `Child.follow_up` through the child's supervisor. May raise `ChildFinishedError`."""
        await self._send(child, "follow_up", text)

    async def prune(
        self, *, older_than: float = 0, batch: str | None = None, everything: bool = False
    ) -> int:
        """Delete the records of ended and orphaned children, and return how many.

        What a resume needs is spared, and so is a detached child whose result nobody has read.

        Args:
            older_than: Keep the children whose last event was fewer seconds ago.
            batch: Delete only the records of this batch, even if it is unfinished.
            everything: Spare nothing that has ended.
        """
        return len((await self._prune(older_than, batch, everything, dry_run=False)).to_delete)

    def _fixed(self) -> "Store":
        """Return the store at the named path, which no override redirects."""
        return _FixedStore(self)

    async def _prune(
        self, older_than: float, batch: str | None, everything: bool, *, dry_run: bool
    ) -> Pruning:
        before = time.time() - require_seconds("older_than", older_than)
        if batch is not None and everything:
            raise ValueError("prune either one batch or everything")
        pruning = await self._read(lambda reader: plan_pruning(reader, before, batch, everything))
        if not dry_run:
            await self._read(lambda reader: delete(reader, pruning.to_delete), writes=True)
        return pruning

    async def _mark_read(self, child_id: str) -> None:
        with suppress(StoreError):  # After a failure, `prune` merely spares the record for longer.
            await self._write(lambda reader: reader.mark_read(child_id))

    async def _write(self, change: Callable[[Reader], _T]) -> _T:
        def write() -> _T:
            await_own_writes(locate(self.path))
            with open_transaction(self.path) as reader:
                return change(reader)

        return await in_thread(write)

    async def _read(self, query: Callable[[Reader], _T], *, writes: bool = False) -> _T:
        def read() -> _T:
            await_own_writes(locate(self.path))
            with open_reader(self.path, writes=writes) as reader:
                return query(reader)

        return await in_thread(read)

    async def _rows(self, recent: int | None) -> list[Row]:
        if recent is not None:
            require_count("recent", recent, minimum=0)
        return await self._read(lambda reader: reader.rows(recent))

    async def _find(self, child: str, batch: str | None = None) -> Row:
        require_text("the id", child)
        return await self._read(lambda reader: find_child(reader, child, batch))

    async def _find_with_task(self, child: str) -> tuple[ChildStatus, TaskRecord]:
        status = await self.status(child)
        task = await self._read(lambda reader: reader.task(status.id))
        if task is None:
            raise StoreError(f"only the status of child {status.id} was stored: {status.state}")
        return status, task

    async def _send(self, child: str, command: str, text: str) -> None:
        require_text("the message", text)
        row = await self._find(child)
        if row.status.state is State.ORPHANED:
            raise StoreError(_explain_orphan(row))
        if row.status.state.is_terminal:
            raise ChildFinishedError(
                f"child {row.status.id} takes no more messages ({row.status.stop_reason})"
            )
        await _control.send_command(self.path, row, command, text)

    async def _watch(self, recent: int | None) -> AsyncGenerator[list[ChildStatus]]:
        shown: list[Row] | None = None
        async with Watch(self.path) as watch:
            while True:
                await watch.wait(shown or ())
                rows = await self._rows(recent)
                if rows != shown:
                    shown = rows
                    yield [row.status for row in rows]

    async def _log(self, child: str, follow: bool) -> AsyncGenerator[events.Event]:
        row = await self._find(child)
        if row.status.state.is_terminal:
            follow = False
        async with Follower(self.path, row.status.id) as follower:
            while True:
                page = await (follower.next_page() if follow else follower.read())
                for event in page.events:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    yield event
                if not follow or page.row.status.state.is_terminal:
                    return


class _FixedStore(Store):
    """A supervisor's own store, which stays the same file when an override begins or ends."""

    @property
    def path(self) -> Path:
        return self._named


def _explain_orphan(row: Row) -> str:
    return (
        f"child {row.status.id} is orphaned: {row.status.summary}. Its keeper ends its processes, "
        "and a record is no authority to signal any"
    )
