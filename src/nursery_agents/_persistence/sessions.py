"""Which children's conversations are kept, where, and how a later child finds them."""

import shutil
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import trio

from .._child.cause import Cause
from .._child.continuation import EarlierWork
from .._child.record import ChildRecord
from .._child.session import KeptSession, remove_file
from .._util.services import Services
from .._util.threads import in_thread
from .._values.context import Continued
from .._values.lifecycle import StopReason
from .._values.policies import Worktree
from .._values.result import Changes, Result
from .._values.task_record import revive_worktree
from .._values.verdicts import is_verdict
from .._workspace.temporary import TemporarySessions
from .._workspace.worktrees import can_go_on_from
from ..store import Store, StoreError
from ..store._database import locate
from ..store._sessions import session_name, sessions_folder

_RECENT_CHILDREN: Final = 1000
_RECENT_BYTES: Final = 1024**3
_WHAT_IS_KEPT: Final = (
    "A store keeps a conversation while its child is unfinished or has a branch, and a supervisor "
    f"keeps those of its latest {_RECENT_CHILDREN:,} children until its block ends"
)


class _Ended(NamedTuple):
    """Where a child that has ended did its work."""

    cwd: Path
    worktree: Worktree | None
    changes: Changes | None
    was_refused: bool = False


class _CannotContinueError(Exception):
    """An earlier child's conversation cannot be had, as the message says."""


class KeptSessions(trio.abc.AsyncResource):
    """The conversations of a supervisor's children, beside its store or in a temporary folder."""

    def __init__(self, store: Store | None, services: Services) -> None:
        self._store = store
        self._services = services
        self._folder: Path | None = None
        # These conversations are removed when newer ones need the room, or with the supervisor.
        self._recent: OrderedDict[str, tuple[KeptSession, _Ended]] = OrderedDict()
        self._recent_bytes = 0

    def must_outlast_kill(self, child: ChildRecord) -> bool:
        """Return whether a resume after a kill would find the child's files, and so needs this."""
        return self._store is not None and child.task.worktree is None

    async def choose_file(self, child_id: str) -> Path:
        """Return the path for a child's conversation, in a folder that exists."""
        if self._store is None:
            return await self._temporary_file(child_id)
        if self._folder is None:
            self._folder = await in_thread(partial(_make_folder, self._store.path))
        return self._folder / session_name(child_id)

    async def take_over(self, child: ChildRecord) -> None:
        """Give a child the earlier work that it goes on from, or stop the child."""
        context = child.task.context
        try:
            for child_id in child.origin.membership.unfinished:
                if await self._take_over_unfinished(child, child_id):
                    return
            if isinstance(context, Continued):
                file, ended = await self._find(context.child_id)
                await self._copy_to(child, file, ended, is_same_task=False)
        except (_CannotContinueError, StoreError, OSError) as error:
            child.stop(
                Cause(StopReason.SESSION_ERROR, f"cannot go on with a conversation: {error}")
            )

    async def keep_or_remove(self, child: ChildRecord, result: Result[Any]) -> None:
        """Put away the conversation of a child that has ended. This is shielded."""
        session = child.continuation.session
        earlier = child.continuation.earlier
        is_finished = is_verdict(result.stop_reason, result.error, result)
        has_branch = result.changes is not None and result.changes.branch is not None
        is_stored = self._store is not None and (has_branch or not is_finished)
        with trio.CancelScope(shield=True), suppress(OSError):  # The result matters more.
            if earlier is not None:
                await in_thread(partial(remove_file, earlier.session))
            if is_finished and result.changes is None:
                for child_id in child.origin.membership.unfinished:
                    await in_thread(partial(remove_file, await self.choose_file(child_id)))
            if not session.size:
                await session.remove()
                return
            if not is_stored:
                ended = _Ended(child.placement.cwd, child.task.worktree, result.changes)
                await self._add_recent(child.id, session, ended)
            if is_stored or session.should_leave_memory:
                await session.write()

    async def aclose(self) -> None:
        """Remove the conversations that last no longer than the supervisor."""
        files = [session.file for session, _ in self._recent.values() if session.file is not None]
        self._recent.clear()
        if files:
            await in_thread(lambda: [*map(remove_file, files)])

    async def _add_recent(self, child_id: str, session: KeptSession, ended: _Ended) -> None:
        if self._store is not None:  # Without a store, the files go with their temporary folder.
            self._services.get(lambda: self, key=KeptSessions)
        self._recent[child_id] = (session, ended)
        self._recent_bytes += session.size
        while len(self._recent) > _RECENT_CHILDREN or self._recent_bytes > _RECENT_BYTES:
            _, (oldest, _) = self._recent.popitem(last=False)
            self._recent_bytes -= oldest.size
            await oldest.remove()

    async def _take_over_unfinished(self, child: ChildRecord, child_id: str) -> bool:
        """Go on from an earlier try at the same task. Return False if that is not to be done."""
        try:
            file, ended = await self._find(child_id)
        except _CannotContinueError:
            return False
        # Only a provider is sure to have stopped the agent between two steps. After any other stop,
        # a new worktree is the safer start.
        if ended.changes is not None and not (ended.was_refused and can_go_on_from(ended.changes)):
            return False
        await self._copy_to(child, file, ended, is_same_task=True)
        return True

    async def _find(self, name: str) -> tuple[Path, _Ended]:
        if name in self._recent:
            self._recent.move_to_end(name)
            session, ended = self._recent[name]
            return await session.write(), ended
        if self._store is None:
            raise _CannotContinueError(
                f"that of {name!r} was not kept, or that child has not ended. {_WHAT_IS_KEPT}"
            )
        status, task = await self._store._find_with_task(name)
        if not status.state.is_terminal:
            raise _CannotContinueError(f"child {status.id} has not ended")
        if status.session is not None:
            raise _CannotContinueError(
                f"child {status.id} is persistent, so use Persistent({status.session!r})"
            )
        file = await self.choose_file(status.id)
        if not await in_thread(file.exists):
            raise _CannotContinueError(f"that of child {status.id} was not kept. {_WHAT_IS_KEPT}")
        result = await self._store._read(lambda reader: reader.result(status.id))
        changes = None if result is None else result.changes
        worktree = revive_worktree(task if result is None else result.task)
        if worktree is not None and changes is None:
            raise _CannotContinueError(f"child {status.id} has no record of its worktree's work")
        was_refused = result is not None and result.provider_error is not None
        return file, _Ended(Path(status.cwd), worktree, changes, was_refused)

    async def _copy_to(
        self, child: ChildRecord, file: Path, ended: _Ended, *, is_same_task: bool
    ) -> None:
        """Give the child a copy, since the original may be pruned while the child waits."""
        copy = await self._temporary_file(f"before-{child.id}")
        await in_thread(partial(shutil.copy, file, copy))
        child.take_over(EarlierWork(copy, ended.changes, is_same_task), ended.cwd, ended.worktree)

    async def _temporary_file(self, name: str) -> Path:
        return Path(await self._services.get(TemporarySessions).path(), session_name(name))


def _make_folder(store: Path) -> Path:
    folder = sessions_folder(locate(store))
    folder.mkdir(0o700, exist_ok=True)
    return folder
