"""Finding the session that `run --session` or `run --fork` names."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from .. import Forked, Independent, Persistent, Task
from .._values.context import Context
from .._values.harness import is_pi
from .._values.start_errors import CannotStartError
from .._values.task_record import TaskRecord
from ..acp.saved_session import harness_of
from ..store import Store, StoreError
from ..store._database import UnwritableError
from ..store._reader import open_reader
from .exits import UsageError


def choose_context(session: str | None, fork: str | None, store: Store, *, detach: bool) -> Context:
    """Return the task's context for these flags. Raises `UsageError` or `ValueError`."""
    if fork is not None:
        if session is not None or detach:
            raise UsageError(
                "a fork is not saved, so --fork goes with neither --session nor --detach"
            )
        return Forked(fork if os.path.exists(fork) else _saved_session(fork, store) or fork)
    if session is not None:
        named = Persistent(session)
        if named.by_path or os.path.exists(named.session_file):
            return named
        return Persistent(_session_of_child(session, store) or session)
    return Persistent(f"detached-{secrets.token_hex(4)}") if detach else Independent()


def with_sessions_harness(task: Task) -> Task:
    """Give a task with no harness the harness of the session that it goes on with."""
    if task.harness is None and isinstance(task.context, Forked | Persistent):
        with suppress(CannotStartError):  # The session is new, or the child will say what is wrong.
            harness = harness_of(task.context.session_file)
            return task if is_pi(harness) else attrs.evolve(task, harness=harness)
    return task


def find_sandboxed_predecessor(context: Context, store: Store) -> TaskRecord | None:
    """Return the last task in the context's session, if that task had a sandbox."""
    if not isinstance(context, Forked | Persistent):
        return None
    # A store that cannot be opened is reported later, and `run` then records nothing in it.
    with suppress(UnwritableError), open_reader(store.path) as reader:
        for row in reader.with_session(str(context.session_file)):
            task = reader.task(row.status.id)
            if task is not None and task.sandbox:
                return task
    return None


def _saved_session(name: str, store: Store) -> Path | str | None:
    """Return the file of the session with this id, or else of the child with this id."""
    with suppress(ValueError):
        file = Persistent(name).session_file
        if os.path.exists(file):
            return file
    return _session_of_child(name, store)


def _session_of_child(child_id: str, store: Store) -> str | None:
    """Return the session of the child with this whole id, or None if there is no such child.

    A child's id is accepted because `--detach` prints nothing else. The start of an id is not
    accepted, since it may be meant as the name of a new session.
    """
    with suppress(StoreError):
        child = trio.run(store.status, child_id)
        if child.id == child_id.lower():
            if child.session is None:
                raise UsageError(f"{child.id} is a child whose conversation was not saved")
            return child.session
    return None
