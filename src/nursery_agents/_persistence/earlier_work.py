"""Giving a child the conversation and the work of an earlier child, from which it goes on."""

import shutil
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from .._child.cause import Cause
from .._child.continuation import EarlierChild
from .._child.record import ChildRecord
from .._util.threads import in_thread
from .._values.context import Continued
from .._values.harness import PI, explain_other_harness
from .._values.lifecycle import StopReason
from .._values.task import resolution_of
from .._values.task_record import revive_worktree
from .._workspace.worktrees import can_go_on_from
from ..store import StoreError
from .sessions import RECENT_CHILDREN, EndedSession, KeptSessions

_WHAT_IS_KEPT: Final = (
    "A store keeps the conversation of a child that is unfinished, had a worktree or is in a group "
    "that resumes, until `clean` or `prune`. A supervisor keeps those of its latest "
    f"{RECENT_CHILDREN:,} children until its block ends"
)


class _CannotContinueError(Exception):
    """An earlier child's conversation cannot be had, as the message says."""


async def take_over(child: ChildRecord, sessions: KeptSessions) -> None:
    """Give a child the earlier work that it goes on from, or stop the child."""
    context = child.task.context
    try:
        for child_id in child.origin.membership.unfinished:
            if await _take_over_unfinished(sessions, child, child_id):
                return
        if isinstance(context, Continued):
            ended = await _find(sessions, context.child_id)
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
            await _copy_to(sessions, child, _with_other_rows(ended, child), is_same_task=False)
    except (_CannotContinueError, StoreError, OSError) as error:
        child.stop(Cause(StopReason.SESSION_ERROR, f"cannot go on with a conversation: {error}"))


async def _take_over_unfinished(sessions: KeptSessions, child: ChildRecord, child_id: str) -> bool:
    """Go on from an earlier try at the same task. Return False if that is not to be done."""
    try:
        ended = await _find(sessions, child_id)
    except _CannotContinueError:
        return False
    if not _suits(child, ended):
        return False
    # Only a provider is sure to have stopped the agent between two steps. After any other stop,
    # a new worktree is the safer start.
    if ended.changes is not None and not (ended.was_refused and can_go_on_from(ended.changes)):
        return False
    await _copy_to(sessions, child, ended, is_same_task=True)
    return True


async def _find(sessions: KeptSessions, name: str) -> EndedSession:
    recent = sessions.find_recent(name)
    if recent is not None:
        return recent
    store = sessions.store
    if store is None:
        raise _CannotContinueError(
            f"child {name!r} is unknown, has not ended or has none that was kept. " + _WHAT_IS_KEPT
        )
    status, task = await store._find_with_task(name)
    recent = sessions.find_recent(status.id)  # The name may be a key, or the start of the id.
    if recent is not None:
        return recent
    if not status.state.is_terminal:
        raise _CannotContinueError(f"child {status.id} has not ended")
    if status.session is not None:
        raise _CannotContinueError(
            f"child {status.id} is persistent, so use Persistent({status.session!r})"
        )
    file = await sessions.choose_file(status.id)
    if not await in_thread(file.exists):
        raise _CannotContinueError(f"child {status.id} has none that was kept. {_WHAT_IS_KEPT}")
    result = await store._read(lambda reader: reader.result(status.id))
    changes = None if result is None else result.changes
    worktree = revive_worktree(task if result is None else result.task)
    if worktree is not None and changes is None:
        raise _CannotContinueError(f"child {status.id} has no record of its worktree's work")
    was_refused = result is not None and result.provider_error is not None
    return EndedSession(
        partial(_copy_file, file),
        Path(status.cwd),
        worktree,
        changes,
        was_refused,
        task.model_options is not None,
        (task if result is None else result.task).harness,
    )


async def _copy_to(
    sessions: KeptSessions, child: ChildRecord, ended: EndedSession, *, is_same_task: bool
) -> None:
    """Give the child a copy, since the original may be pruned while the child waits."""
    copy = await sessions.temporary_file(f"before-{child.id}")
    await ended.copy_to(copy)
    child.take_over(
        EarlierChild(copy, ended.changes, is_same_task),
        ended.cwd,
        ended.worktree,
        ended.harness,
    )


def _suits(child: ChildRecord, ended: EndedSession) -> bool:
    """Return whether the child's harness is that of the conversation, or is still open."""
    if child.task.harness is None and isinstance(child.task.context, Continued):
        return True
    return (child.task.harness or PI) == (ended.harness or PI)


def _with_other_rows(ended: EndedSession, child: ChildRecord) -> EndedSession:
    """Put the earlier work on top of the rows merged so far, if a merge has started `child`."""
    resolution = resolution_of(child.task)
    if resolution is None or ended.changes is None:
        return ended
    changes = attrs.evolve(
        ended.changes, base=resolution.base, commit=resolution.commit, branch=None, refs=()
    )
    return ended._replace(changes=changes)


async def _copy_file(file: Path, copy: Path) -> None:
    await in_thread(partial(shutil.copy, file, copy))
