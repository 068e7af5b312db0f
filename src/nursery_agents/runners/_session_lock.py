"""Locking a persistent session, so that only one child at a time writes to it."""

import os

from .._values.context import Persistent
from .._values.lifecycle import StopReason
from .._values.start_errors import CannotStartError
from ..process.keeper_client import KeeperClient
from ..process.locks import LockedError, WriterLock


def lock_session(session: Persistent, child_id: str) -> WriterLock:
    """Lock a session for one child. This may block. Raises `CannotStartError`."""
    try:
        return WriterLock(session.session_file, f"child {child_id} of process {os.getpid()}")
    except LockedError as holder:
        raise CannotStartError(
            f"session {session.session_id!r} is in use by {holder}. It is free once that child's "
            "processes have ended, which takes seconds if its supervisor has died",
            StopReason.SESSION_LOCKED,
        ) from None
    except OSError as error:
        raise CannotStartError(
            f"could not lock the session {session.session_file}: {error}", StopReason.SESSION_ERROR
        ) from None


def unlock_session(lock: WriterLock, keeper: KeeperClient | None) -> None:
    """Give up the lock, once the child's keeper, if there is one, has closed.

    A process that may have outlived the keeper could still write to the session. The lock then
    lasts for as long as any other process has a copy of the lock.
    """
    if keeper is not None and _may_have_left_processes(keeper):
        lock.leave_to_others()
    else:
        lock.release()


def _may_have_left_processes(keeper: KeeperClient) -> bool:
    return keeper.unaccounted or (keeper.end is not None and bool(keeper.end.survivors))
