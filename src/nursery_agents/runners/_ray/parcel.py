"""A launch as it travels: without Python code, and with its files. All of this may block."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NoReturn

import attrs

from ... import _images
from ..._answers import answer_format
from ..._context import Forked, Independent, Persistent
from ..._lifecycle import StopReason
from ..._tools import DeclaredTool
from ...pi.framing import DEFAULT_MAX_LINE_BYTES
from ...pi.locate import CannotStartError
from .._contract import Launch
from .messages import Closed, Parcel

_MAX_SESSION_BYTES: Final = 128 * 1024 * 1024


async def _stays_with_the_supervisor(question: object) -> NoReturn:
    raise AssertionError("a runner only looks whether a task has such a function")


def pack(launch: Launch) -> Parcel:
    """Raises `CannotStartError`, `OSError` or `ValueError`."""
    task, kind = launch.task, launch.task.output_type
    assert task.cwd is not None
    tools = [t.without_code() if isinstance(t, DeclaredTool) else t for t in task.tools or ()]
    plain = attrs.evolve(
        task,
        tools=None if task.tools is None else tools,
        metadata=None,
        images=_images.read(task.images, task.cwd, DEFAULT_MAX_LINE_BYTES),
        output_type=kind if isinstance(kind, Mapping | None) else answer_format(kind).schema,
        verify=None if callable(task.verify) else task.verify,
        approve=task.approve and _stays_with_the_supervisor,
        on_dialog=task.on_dialog and _stays_with_the_supervisor,
    )
    session = None if isinstance(task.context, Independent) else _read(task.context.session_file)
    return Parcel(plain, launch.cwd_is_default, launch.needs_price, launch._descent, session)


def _read(session: Path) -> bytes | None:
    try:
        if not session.is_file():  # The local runner knows whether it has to be.
            return None
        if session.stat().st_size <= _MAX_SESSION_BYTES:
            return session.read_bytes()
        why = f"it is over {_MAX_SESSION_BYTES:,} bytes"
    except OSError as error:
        why = str(error)
    raise CannotStartError(f"could not send the session {session}: {why}", StopReason.SESSION_ERROR)


def unpack_session(
    context: Forked | Persistent, contents: bytes | None, folder: Path
) -> Forked | Persistent:
    """On the node: the same context, with a copy in `folder`. Raises `OSError`."""
    copy = folder / context.session_file.name
    if contents is not None:
        copy.write_bytes(contents)
    if isinstance(context, Forked):
        return Forked(copy)
    return Persistent(copy) if context.by_path else Persistent(context.session_id, folder)


def pack_session(child: str, copy: Path, before: bytes | None) -> Closed:
    """On the node. Pi appends, unless the session was new or of an old format. Raises `OSError`."""
    after = copy.read_bytes() if before is not None or copy.exists() else b""
    if after.startswith(before or b""):
        return Closed(child, after[len(before or b"") :])
    return Closed(child, after, replaces_session=True)


def save_session(file: Path, closed: Closed) -> None:
    """The caller holds its lock. Raises `OSError`."""
    file = file.resolve()
    if not closed.replaces_session:
        with open(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as session:
            session.write(closed.written)
        return
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (new := Path(folder, file.name)).write_bytes(closed.written)
        shutil.copymode(file, new)
        new.replace(file)
