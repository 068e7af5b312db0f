"""Giving a task the model, thinking level and folder of the session that it goes on with."""

from functools import partial
from pathlib import Path

import attrs

from ..._util.threads import in_thread
from ..._values.context import Forked, Persistent
from ..._values.start_errors import CannotStartError
from ...acp.saved_session import read_header
from .._contract import Launch


async def with_earlier_choices(launch: Launch) -> Launch:
    """Fill in what the task leaves open.

    The agent's start reads the header again, since the session may grow while the child is queued.
    The start also reports a session that is unfit.
    """
    task = launch.task
    session = task.context
    assert task.harness is not None
    if not isinstance(session, Forked | Persistent):
        return launch
    try:
        header = await in_thread(partial(read_header, session.session_file, task.harness))
        if task.model is None:
            task = attrs.evolve(task, model=header.model, thinking=task.thinking or header.thinking)
        elif task.model == header.model:
            task = attrs.evolve(task, thinking=task.thinking or header.thinking)
        # An agent may have written the session, which therefore must not choose a sandbox's folder.
        is_free_to_move = launch.cwd_is_default and not task.sandbox
        if isinstance(session, Persistent) and session.by_path and is_free_to_move:
            task = attrs.evolve(task, cwd=Path(header.cwd))
    except (CannotStartError, OSError, ValueError):
        return launch
    return attrs.evolve(launch, task=task)
