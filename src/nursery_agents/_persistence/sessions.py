"""Which children's conversations are kept, where, and how a later child finds them."""

import shutil
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs
import trio

from .._child.cause import Cause
from .._child.continuation import EarlierChild
from .._child.record import ChildRecord
from .._child.session import KeptSession, remove_file
from .._util.services import Services
from .._util.threads import in_thread
from .._values.context import Continued
from .._values.harness import PI, explain_other_harness
from .._values.lifecycle import StopReason
from .._values.outside_faults import find_outside_fault
from .._values.policies import Worktree
from .._values.result import Changes, Result
from .._values.task import resolution_of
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
    "A store keeps the conversation of a child that is unfinished, had a worktree or is in a group "
    "that resumes, until `clean` or `prune`. A supervisor keeps those of its latest "
    f"{_RECENT_CHILDREN:,} children until its block ends"
)


class _Ended(NamedTuple):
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
    ended: _Ended
    stays: bool


class _CannotContinueError(Exception):
    """An earlier child's conversation cannot be had, as the message says."""


class KeptSessions:
    """The conversations of a supervisor's children, beside its store or in a temporary folder."""

    def __init__(self, store: Store | None, services: Services) -> None:
        self._store = store
        self._services = services
        self._folder: Path | None = None
        self._recent: OrderedDict[str, _Recent] = OrderedDict()
        self._recent_bytes = 0
        self._stand_ins: dict[str, Path] = {}  # By child, a copy for a file that cannot be written.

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
                ended = await self._find(context.child_id)
                if not _suits(child, ended):
                    whose = f"that of child {context.child_id}"
                    raise _CannotContinueError(
                        explain_other_harness(whose, ended.harness, child.task.harness)
                    )
                if ended.had_own_model and child.task.model is None:  # The user's login would pay.
                    raise _CannotContinueError(
                        f"child {context.child_id} had a Model, which is not kept with its "
                        "conversation. Give this task a model"
                    )
                await self._copy_to(child, _with_other_rows(ended, child), is_same_task=False)
        except (_CannotContinueError, StoreError, OSError) as error:
            child.stop(
                Cause(StopReason.SESSION_ERROR, f"cannot go on with a conversation: {error}")
            )

    async def file_for_run(self, child: ChildRecord) -> Path | None:
        """Return the conversation that the child's next run goes on from. Raises `OSError`."""
        session = child.continuation.session
        if not session.size:
            earlier = child.continuation.earlier
            return None if earlier is None else earlier.session
        with suppress(OSError):  # The child can go on even if the store's disk is full.
            return await session.write()
        copy = await self._temporary_file(f"copy-{child.id}")
        self._stand_ins[child.id] = copy
        await session.copy_to(copy)
        return copy

    async def save(self, child: ChildRecord, result: Result[Any]) -> None:
        """Write the conversation if it belongs with `result` in the store. This is shielded."""
        session = child.continuation.session
        if self._store is not None and session.size and _belongs_in_store(child, result):
            with trio.CancelScope(shield=True), suppress(OSError):  # The result matters more.
                await session.write()

    async def put_away(self, child: ChildRecord, result: Result[Any]) -> None:
        """Remove what is not needed now that the store has had `result`. This is shielded."""
        session = child.continuation.session
        earlier = child.continuation.earlier
        spent = [self._stand_ins.pop(child.id, None), None if earlier is None else earlier.session]
        # A resume takes a child whose result the store lacks as unfinished.
        stays = self._store is not None and (not result.stored or _belongs_in_store(child, result))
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
            await session.move(partial(self._temporary_file, child.id))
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
        ended = _Ended(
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
        while len(self._recent) > _RECENT_CHILDREN or self._recent_bytes > _RECENT_BYTES:
            _, oldest = self._recent.popitem(last=False)
            self._recent_bytes -= oldest.session.size
            if not oldest.stays:
                await oldest.session.remove()

    async def _take_over_unfinished(self, child: ChildRecord, child_id: str) -> bool:
        """Go on from an earlier try at the same task. Return False if that is not to be done."""
        try:
            ended = await self._find(child_id)
        except _CannotContinueError:
            return False
        if not _suits(child, ended):
            return False
        # Only a provider is sure to have stopped the agent between two steps. After any other stop,
        # a new worktree is the safer start.
        if ended.changes is not None and not (ended.was_refused and can_go_on_from(ended.changes)):
            return False
        await self._copy_to(child, ended, is_same_task=True)
        return True

    async def _find(self, name: str) -> _Ended:
        if name in self._recent:
            self._recent.move_to_end(name)
            return self._recent[name].ended
        if self._store is None:
            raise _CannotContinueError(
                f"child {name!r} is unknown, has not ended or has none that was kept. "
                + _WHAT_IS_KEPT
            )
        status, task = await self._store._find_with_task(name)
        if status.id in self._recent:  # The name was a key, or the start of the id.
            return await self._find(status.id)
        if not status.state.is_terminal:
            raise _CannotContinueError(f"child {status.id} has not ended")
        if status.session is not None:
            raise _CannotContinueError(
                f"child {status.id} is persistent, so use Persistent({status.session!r})"
            )
        file = await self.choose_file(status.id)
        if not await in_thread(file.exists):
            raise _CannotContinueError(f"child {status.id} has none that was kept. {_WHAT_IS_KEPT}")
        result = await self._store._read(lambda reader: reader.result(status.id))
        changes = None if result is None else result.changes
        worktree = revive_worktree(task if result is None else result.task)
        if worktree is not None and changes is None:
            raise _CannotContinueError(f"child {status.id} has no record of its worktree's work")
        was_refused = result is not None and result.provider_error is not None
        return _Ended(
            partial(_copy_file, file),
            Path(status.cwd),
            worktree,
            changes,
            was_refused,
            task.model_options is not None,
            (task if result is None else result.task).harness,
        )

    async def _copy_to(self, child: ChildRecord, ended: _Ended, *, is_same_task: bool) -> None:
        """Give the child a copy, since the original may be pruned while the child waits."""
        copy = await self._temporary_file(f"before-{child.id}")
        await ended.copy_to(copy)
        child.take_over(
            EarlierChild(copy, ended.changes, is_same_task),
            ended.cwd,
            ended.worktree,
            ended.harness,
        )

    async def _temporary_file(self, name: str) -> Path:
        return Path(await self._services.get(TemporarySessions).path(), session_name(name))


def _suits(child: ChildRecord, ended: _Ended) -> bool:
    """Return whether the child's harness is that of the conversation, or is still open."""
    if child.task.harness is None and isinstance(child.task.context, Continued):
        return True
    return (child.task.harness or PI) == (ended.harness or PI)


def _with_other_rows(ended: _Ended, child: ChildRecord) -> _Ended:
    """Put the earlier work on top of the rows merged so far, if a merge has started `child`."""
    resolution = resolution_of(child.task)
    if resolution is None or ended.changes is None:
        return ended
    changes = attrs.evolve(
        ended.changes, base=resolution.base, commit=resolution.commit, branch=None, refs=()
    )
    return ended._replace(changes=changes)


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


async def _copy_file(file: Path, copy: Path) -> None:
    await in_thread(partial(shutil.copy, file, copy))


def _make_folder(store: Path) -> Path:
    folder = sessions_folder(locate(store))
    folder.mkdir(0o700, exist_ok=True)
    return folder
