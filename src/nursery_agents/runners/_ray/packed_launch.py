"""Packing a launch for a node, and unpacking it there. All of this may block."""

import pickle
from pathlib import Path
from typing import Any, NoReturn

import attrs

from ..._tools.answers import answer_format
from ..._tools.tools import DeclaredTool
from ..._util.framing import DEFAULT_MAX_LINE_BYTES
from ..._util.text import explain_error
from ..._values import images
from ..._values.context import Forked, Independent, Persistent
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, confinement_of
from ...pi.session_reader import refusal, require_size
from ...process.sandbox.inputs import refuse_links_out_of_reach
from .._contract import Launch
from .messages import PackedLaunch, pickle_plainly


async def _placeholder(question: object) -> NoReturn:
    """Stand in on a node for a user's function, which only the supervisor ever calls."""
    raise AssertionError("a runner only looks whether a task has such a function")


def pack(launch: Launch) -> bytes:
    """Pickle a launch with its images and its session, and without the user's Python code.

    Raises `CannotStartError`, `OSError` or `ValueError`.
    """
    task = launch.task
    assert task.cwd is not None
    confinement = confinement_of(task)
    if confinement is not None:
        files = [task.cwd / image for image in task.images if isinstance(image, Path)]
        refuse_links_out_of_reach(confinement, files)
    tools = [t.without_code() if isinstance(t, DeclaredTool) else t for t in task.tools or ()]
    fields = {field.name.lstrip("_"): getattr(task, field.name) for field in attrs.fields(Task)}
    fields |= {
        "row": None,
        "tools": None if task.tools is None else tools,
        "metadata": None,
        "images": images.read(task.images, task.cwd, DEFAULT_MAX_LINE_BYTES),
        "output_type": None if task.output_type is None else answer_format(task.output_type).schema,
        "verify": None if callable(task.verify) else task.verify,
        "approve": None if task.approve is None else _placeholder,
        "on_dialog": None if task.on_dialog is None else _placeholder,
    }
    session = (
        _read(task.context.session_file) if isinstance(task.context, Forked | Persistent) else None
    )
    try:
        packed = PackedLaunch(
            Task(**fields),
            launch.cwd_is_default,
            launch.needs_price,
            launch.ancestry,
            session,
            launch.earlier_endings,
            launch.saves_before_tools,
        )
        return pickle_plainly(packed)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise CannotStartError(f"it cannot be pickled: {error}") from None


def has_files(task: Task[object]) -> bool:
    """Whether the packed launch has images or a session in it, and so may be large."""
    return bool(task.images) or not isinstance(task.context, Independent)


def _read(session: Path) -> bytes | None:
    try:
        if not session.is_file():  # The local runner knows whether the file has to exist.
            return None
        require_size(session, session.stat().st_size)
        return session.read_bytes()
    except OSError as error:
        raise refusal(f"the session {session}: {error}") from None


def unpickle(data: bytes, what: str) -> Any:
    """Unpickle on a node. Raises `CannotStartError`, whose message names `what`."""
    try:
        return pickle.loads(data)
    except Exception as error:
        why = f"the class of {what} must be in a module that it can import"
        raise CannotStartError(f"{why}: {explain_error(error)}") from None
