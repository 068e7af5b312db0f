"""A supervisor's side of its store: its children's records, and commands from outside."""

import json
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.record import ChildRecord
from .._util.scopes import in_thread, open_transparent_nursery, protected_context
from .._util.text import one_line
from .._values import events
from .._values.refusals import SUMMARY_CHARS
from .._values.result import Result
from .._values.task import CHILD_VARIABLE
from ..store import ChildStatus, Store, StoreError
from ..store._batches import Run
from ..store._control import Obey, serve
from ..store._database import explained, locate, open_for_writing
from ..store._log import Log
from ..store._rows import Update
from ..store._sockets import Sockets
from ..store._writer import Writer

# Events wait this long, to be written together. States and results do not wait.
_GATHERING_SECONDS: Final = 0.1


class Journal:
    def __init__(self, store: Store, writer: Writer) -> None:
        self.store = store
        self._writer = writer
        self._logs: dict[ChildRecord, Log] = {}
        self._unwritten: dict[ChildRecord, None] = {}
        self._has_unwritten = trio.Event()
        self._parent = os.environ.get(CHILD_VARIABLE) or None

    @property
    def owner(self) -> str:
        return self._writer.owner

    def record_run(self, run: Run) -> None:
        self._writer.submit_run(run)

    def insist(self, seconds: float) -> None:
        """Set how long a commit that fails is tried again, also one that is under way."""
        self._writer.patience = seconds

    def wait_out_locks(self, seconds: float) -> None:
        """Like `insist`, but only while another program has the store locked."""
        self._writer.lock_patience = seconds

    def spill_to(self, file: Path) -> None:
        """Have what is still unwritten at the end put into `file`."""
        self._writer.spill = file

    def track(self, child: ChildRecord) -> None:
        log = self._logs[child] = Log()
        for event in child.history():
            log.add(event)
        child.on_change = partial(self._observe, child)
        task, identity = child.task_record(), child.membership.identity
        self._writer.submit(attrs.evolve(self._update(child), task=task, identity=identity))

    async def flush(self, child: ChildRecord) -> str | None:
        """Wait, shielded, until all of `child` is written. Return why it is not, or None."""
        return await self._writer.commit(self._update(child))

    async def commit(self, child: ChildRecord, result: Result[Any]) -> Result[Any]:
        """Return `result`, marked as stored or not. The wait is shielded and bounded."""
        result = attrs.evolve(result, stored=True)
        self._logs[child].add(child.state_change(result.transitions[-1], result.stop_reason))
        plain = result  # A typed answer is stored as JSON data.
        if result.answer is not None:
            plain = attrs.evolve(result, answer=json.loads(result.output))
        update = self._update(child, plain)
        self.forget(child)
        if (error := await self._writer.commit(update)) is None:
            return result
        return attrs.evolve(result, stored=False, store_error=f"{self.store.path}: {error}")

    def forget(self, child: ChildRecord) -> None:
        child.on_change = None
        del self._logs[child]
        self._unwritten.pop(child, None)

    @enable_ki_protection
    async def write_events(self) -> None:
        while True:
            await self._has_unwritten.wait()
            await trio.sleep(_GATHERING_SECONDS)
            self._has_unwritten = trio.Event()
            for child in list(self._unwritten):
                self._writer.submit(self._update(child))

    def _observe(self, child: ChildRecord, event: events.Event | None) -> None:
        if event is not None:
            self._logs[child].add(event)
        if event is None or isinstance(event, events.StateChanged):
            self._writer.submit(self._update(child))
        else:
            self._unwritten[child] = None
            self._has_unwritten.set()

    def _update(self, child: ChildRecord, result: Result[Any] | None = None) -> Update:
        self._unwritten.pop(child, None)
        transitions = (result or child).transitions
        summary = (result.error or result.output) if result else child.status
        status = ChildStatus(
            id=child.id,
            parent=child.parent.id if child.parent else self._parent,
            depth=child.descent.depth,
            supervisor_pid=os.getpid(),
            state=transitions[-1].state,
            stop_reason=result.stop_reason if result else None,
            summary=one_line(summary, SUMMARY_CHARS),
            prompt=child.masker.excerpt(one_line(child.task.prompt, SUMMARY_CHARS)),
            key=child.task.key and child.masker.text(child.task.key),
            agent=child.task.agent,
            agent_file=None if child.agent_file is None else str(child.agent_file),
            context=child.task.context.mode,
            session=child.session,
            cwd=str(child.cwd),
            runtime=child.runtime,
            pid=child.pid,
            pid_start=child.pid_start,
            detached=child.task.on_shutdown == "detach" and not child.detaches,
            transitions=transitions,
            last_event_at=max(child.last_event.at, transitions[-1].at),
            usage=child.usage,
            subagent_usage=child.subagent_usage,
            batch=child.membership.batch,
            fingerprint=child.membership.fingerprint,
            replaces=child.membership.replaces,
        )
        return Update(status, self._logs[child].take(), result=result)


@protected_context
async def open_journal(store: Store, obey: Obey) -> AsyncIterator[Journal]:
    """Leave this after the last child has ended. Raises `StoreError`."""
    async with open_transparent_nursery() as nursery:
        sockets, owner, listener, writer = await in_thread(partial(_open, store.path))
        journal, writing = Journal(store, writer), trio.Event()

        def write() -> bool:
            trio.from_thread.run_sync(writing.set)
            return writer.run()

        # In a task of its own, since Ctrl-C goes through the main task's shields.
        @enable_ki_protection
        async def run() -> None:
            with trio.CancelScope(shield=True):
                async with open_transparent_nursery() as services:
                    services.start_soon(serve, listener, obey)
                    services.start_soon(journal.write_events)
                    is_complete = await in_thread(write)
                    services.cancel_scope.cancel()
                if is_complete:  # Otherwise it stays, as proof that this owner is gone.
                    await in_thread(partial(sockets.remove, owner))

        nursery.start_soon(run)
        try:
            await writing.wait()
            yield journal
        finally:
            writer.close()


def _open(path: Path) -> tuple[Sockets, str, socket.socket, Writer]:
    sockets = Sockets(path := locate(path))
    with explained(path), ExitStack() as unless_open:
        _require_not_deleted(path, sockets)
        connection = open_for_writing(path)
        unless_open.callback(connection.close)
        connection.execute("PRAGMA synchronous = FULL")  # A result outlasts a power cut too.
        sockets.sweep()
        owner, listener = sockets.listen()
        unless_open.enter_context(listener)
        writer = Writer(path, connection, owner, sockets.ring)
        unless_open.pop_all()
    return sockets, owner, listener, writer


def _require_not_deleted(path: Path, sockets: Sockets) -> None:
    """A new file would share SQLite's other files with the programs that have the old one."""
    if Path(f"{path}-shm").exists() and not path.exists() and (pids := sockets.live_pids()):
        raise StoreError(
            f"the store {path} has been deleted while process {pids[0]} is using it. "
            "Let that end, or name another store"
        )
