"""A launch as it travels: without Python code, and with its files. All of this may block."""

import os
import pickle
import shutil
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn

import attrs

from ..._tools.answers import answer_format
from ..._tools.tools import DeclaredTool
from ..._util.scopes import explain_error
from ..._values import images
from ..._values.context import Forked, Independent, Persistent
from ..._values.task import Task
from ...pi.framing import DEFAULT_MAX_LINE_BYTES
from ...pi.locate import CannotStartError
from ...pi.session_reader import refusal, require_size
from .._contract import Launch
from .messages import Closed, PackedLaunch, pickle_plainly


async def _stays_with_the_supervisor(question: object) -> NoReturn:
    raise AssertionError("a runner only looks whether a task has such a function")


def pack(launch: Launch) -> bytes:
    """Raises `CannotStartError`, `OSError` or `ValueError`."""
    task, kind = launch.task, launch.task.output_type
    assert task.cwd is not None
    tools = [t.without_code() if isinstance(t, DeclaredTool) else t for t in task.tools or ()]
    fields = {field.name.lstrip("_"): getattr(task, field.name) for field in attrs.fields(Task)}
    fields |= {
        "row": None,
        "tools": None if task.tools is None else tools,
        "metadata": None,
        "images": images.read(task.images, task.cwd, DEFAULT_MAX_LINE_BYTES),
        "output_type": None if kind is None else answer_format(kind).schema,
        "verify": None if callable(task.verify) else task.verify,
        "approve": task.approve and _stays_with_the_supervisor,
        "on_dialog": task.on_dialog and _stays_with_the_supervisor,
    }
    session = None if isinstance(task.context, Independent) else _read(task.context.session_file)
    defaults = (launch.cwd_is_default, launch.needs_price)
    try:
        return pickle_plainly(PackedLaunch(Task(**fields), *defaults, launch.ancestry, session))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise CannotStartError(f"it cannot be pickled: {error}") from None


def has_files(task: Task[object]) -> bool:
    return bool(task.images) or not isinstance(task.context, Independent)


def _read(session: Path) -> bytes | None:
    try:
        if not session.is_file():  # The local runner knows whether it has to be.
            return None
        require_size(session, session.stat().st_size)
        return session.read_bytes()
    except OSError as error:
        raise refusal(f"the session {session}: {error}") from None


def unpickle(data: bytes, what: str) -> Any:
    """On the node. Raises `CannotStartError`."""
    try:
        return pickle.loads(data)
    except Exception as error:
        why = f"the class of {what} must be in a module that it can import"
        raise CannotStartError(f"{why}: {explain_error(error)}") from None


class SessionCopy:
    """On the node. Making one, and `changes`, raise `OSError`.

    Attributes:
        context: Like the original, with the copy as its file.
    """

    def __init__(self, original: Forked | Persistent, contents: bytes | None, folder: Path) -> None:
        self._original = original.session_file
        self._file = folder / original.session_file.name
        self._length, self._digest = len(contents or b""), sha256(contents or b"").digest()
        if contents is not None:
            self._file.write_bytes(contents)
        self.context: Forked | Persistent = Forked(self._file)
        if isinstance(original, Persistent):
            by_id = (original.session_id, folder)
            self.context = Persistent(self._file) if original.by_path else Persistent(*by_id)

    def changes(self) -> tuple[bytes, bool]:
        """What Pi wrote, and whether it replaces the rest, as in a session of an old format."""
        now = self._file.read_bytes() if self._length or self._file.exists() else b""
        if sha256(now[: self._length]).digest() == self._digest:
            return now[self._length :], False
        return now, True

    def name_original(self, text: str) -> str:
        return text.replace(str(self._file), str(self._original))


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
