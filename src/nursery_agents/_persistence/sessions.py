"""Which children's conversations are kept, where, and for how long."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import trio

from .._child.record import ChildRecord
from .._child.session import KeptSession, remove_file
from .._util.services import Services
from .._util.threads import in_thread
from .._values.outside_faults import find_outside_fault
from .._values.policies import Worktree
from .._values.result import Changes, Result
from .._values.verdicts import is_verdict
from .._workspace.temporary import TemporarySessions
from ..store import Store
from ..store._files import locate, session_name, sessions_folder

RECENT_CHILDREN: Final = 1000
_RECENT_BYTES: Final = 1024**3


class EndedSession(NamedTuple):
    """The conversation of a child that has ended, and where that child did its work.

    Attributes:
        copy_to: Copies the conversation to a file. It may raise `OSError`.
        was_refused: The child ended because of its provider.
        had_own_model: The child's task had a `Model`.
    """

    copy_to: Callable[[Path], Awaitable[object]]
    cwd: Path
    worktree: Worktree | None
    changes: Changes | None
    was_refused: bool
    had_own_model: bool
    harness: str | None


class _Recent(NamedTuple):
    """A conversation that the supervisor holds until newer conversations need the room.

    Attributes:
        stays: The file belongs to the store, and outlasts the supervisor.
    """

    session: KeptSession
    ended: EndedSession
    stays: bool


class KeptSessions:
    """The conversations of a supervisor's children, beside its store or in a temporary folder."""

    def __init__(self, store: Store | None, services: Services) -> None:
        self.store = store
        self._services = services
        self._folder: Path | None = None
        self._recent: OrderedDict[str, _Recent] = OrderedDict()
        self._recent_bytes = 0
        self._stand_ins: dict[str, Path] = {}  # By child, a copy for a file that cannot be written.

    def must_outlast_kill(self, child: ChildRecord) -> bool:
        """Return whether a resume after a kill would find the child's files, and so needs this."""
        return self.store is not None and child.task.worktree is None

    async def choose_file(self, child_id: str) -> Path:
        """Return the path for a child's conversation, in a folder that exists."""
        if self.store is None:
            return await self.temporary_file(child_id)
        if self._folder is None:
            self._folder = await in_thread(partial(_make_folder, self.store.path))
        return self._folder / session_name(child_id)

    def find_recent(self, child_id: str) -> EndedSession | None:
        """Return a conversation that this supervisor still holds, and hold it for longer."""
        if child_id not in self._recent:
            return None
        self._recent.move_to_end(child_id)
        return self._recent[child_id].ended

    async def file_for_run(self, child: ChildRecord) -> Path | None:
        """Return the conversation that the child's next run goes on from. Raises `OSError`."""
        session = child.continuation.session
        if not session.size:
            earlier = child.continuation.earlier
            return None if earlier is None else earlier.session
        with suppress(OSError):  # The child can go on even if the store's disk is full.
            return await session.write()
        copy = await self.temporary_file(f"copy-{child.id}")
        self._stand_ins[child.id] = copy
        await session.copy_to(copy)
        return copy

    async def save(self, child: ChildRecord, result: Result[Any]) -> None:
        """Write the conversation if it belongs with `result` in the store. This is shielded."""
        session = child.continuation.session
        if self.store is not None and session.size and _belongs_in_store(child, result):
            with trio.CancelScope(shield=True), suppress(OSError):  # The result matters more.
                await session.write()

    async def put_away(self, child: ChildRecord, result: Result[Any]) -> None:
        """Remove what is not needed now that the store has had `result`. This is shielded."""
        session = child.continuation.session
        earlier = child.continuation.earlier
        spent = [self._stand_ins.pop(child.id, None), None if earlier is None else earlier.session]
        # A resume takes a child whose result the store lacks as unfinished.
        stays = self.store is not None and (not result.stored or _belongs_in_store(child, result))
        with trio.CancelScope(shield=True), suppress(OSError):
            if result.stored and not _may_be_needed_again(result):
                spent += [await self.choose_file(i) for i in child.origin.membership.unfinished]
            for file in filter(None, spent):
                await in_thread(partial(remove_file, file))
            if not session.size:
                await session.remove()
            elif not stays:
                await self._keep_temporarily(child, result)
            elif session.has_unwritten or not result.stored:
                await self._keep_despite_failure(child, result)

    async def _keep_temporarily(self, child: ChildRecord, result: Result[Any]) -> None:
        session = child.continuation.session
        try:
            await session.move(partial(self.temporary_file, child.id))
            if session.should_leave_memory:
                await session.write()
        except OSError:
            await session.remove()
        else:
            await self._add_recent(child, result, stays=False)

    async def _keep_despite_failure(self, child: ChildRecord, result: Result[Any]) -> None:
        """Keep a conversation that this supervisor could not get back from its store."""
        with suppress(OSError):
            await child.continuation.session.write()
        await self._add_recent(child, result, stays=True)

    async def _add_recent(self, child: ChildRecord, result: Result[Any], *, stays: bool) -> None:
        session = child.continuation.session
        was_refused = result.provider_error is not None
        cwd = child.placement.cwd
        ended = EndedSession(
            session.copy_to,
            cwd,
            child.task.worktree,
            result.changes,
            was_refused,
            result.task.model_options is not None,
            child.task.harness,
        )
        self._recent[child.id] = _Recent(session, ended, stays)
        self._recent_bytes += session.size
        while len(self._recent) > RECENT_CHILDREN or self._recent_bytes > _RECENT_BYTES:
            _, oldest = self._recent.popitem(last=False)
            self._recent_bytes -= oldest.session.size
            if not oldest.stays:
                await oldest.session.remove()

    async def temporary_file(self, name: str) -> Path:
        return Path(await self._services.get(TemporarySessions).path(), session_name(name))


def _belongs_in_store(child: ChildRecord, result: Result[Any]) -> bool:
    """Return whether a later supervisor may need the child's conversation."""
    return child.origin.membership.keeps_conversation or _may_be_needed_again(result)


def _may_be_needed_again(result: Result[Any]) -> bool:
    """Return whether the child's own task may go on, in a resume or after being sent back."""
    may_be_sent_back = result.changes is not None
    # A resume runs a task with an outside fault again, if other tasks turn out to share the fault.
    may_run_again = find_outside_fault(result) is not None
    is_unfinished = not is_verdict(result.stop_reason, result.error, result)
    return may_be_sent_back or may_run_again or is_unfinished


def _make_folder(store: Path) -> Path:
    folder = sessions_folder(locate(store))
    folder.mkdir(0o700, exist_ok=True)
    return folder
