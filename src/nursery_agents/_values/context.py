"""The context modes, which say what conversation a task's prompt is added to."""

import os
import re
from pathlib import Path
from typing import ClassVar, Final, TypeAlias

import attrs
import platformdirs

from .._util.errors import require_text
from .._util.public import public_in

# This is Pi's rule for a session id, with a length that fits in a file's name.
_SESSION_ID: Final = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,198}[A-Za-z0-9])?")
_SUFFIX: Final = ".jsonl"


def _full_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(_path_text(path))))


def _path_text(path: str | os.PathLike[str]) -> str:
    if path is None:
        raise TypeError("the session is None; only a persistent child's result has one")
    text = require_text("the session", os.fspath(path) if isinstance(path, os.PathLike) else path)
    if "\0" in text:
        raise ValueError("the session's name contains NUL")
    return text


@public_in("nursery_agents")
@attrs.frozen
class Independent:
    """A new conversation that belongs to the child alone, and is not saved."""

    mode: ClassVar[str] = "independent"


@public_in("nursery_agents")
@attrs.frozen
class Forked:
    """A private copy of a session's active branch, as it is when the child starts.

    Attributes:
        session_file: The path of the session to copy, such as `result.session`.
    """

    mode: ClassVar[str] = "forked"
    session_file: Path = attrs.field(converter=_full_path)


@public_in("nursery_agents")
@attrs.frozen(init=False)
class Persistent:
    """A saved conversation, which the first task begins and later tasks continue.

    Args:
        session_id: Up to 200 letters and digits, with `-`, `_` or `.` between them. It may also be
            the path of a `.jsonl` session file that exists, such as `result.session`.
        folder: Where the session with this id is kept. Default: `sessions` in the user's state
            folder.

    Attributes:
        session_file: The absolute path of the session's file.
        by_path: The session was named by its path, and not by an id.
    """

    mode: ClassVar[str] = "persistent"
    session_id: str
    session_file: Path
    by_path: bool = attrs.field(repr=False)

    def __init__(
        self, session_id: str | os.PathLike[str], folder: str | os.PathLike[str] | None = None
    ) -> None:
        name = _path_text(session_id)
        by_path = name.endswith(_SUFFIX)
        if by_path:
            if folder is not None:
                raise ValueError("a folder goes with a session id, not with a file's path")
            file = _full_path(name)
        elif _SESSION_ID.fullmatch(name):
            folder = sessions_folder() if folder is None else folder
            file = _full_path(folder) / (name + _SUFFIX)
        else:
            raise ValueError(
                f"{name!r} is neither the path of a {_SUFFIX} file nor a session id, which is up "
                "to 200 letters and digits, with '-', '_' or '.' between them"
            )
        self.__attrs_init__(file.stem, file, by_path)


def _child_id(child_id: str) -> str:
    return require_text("the child's id", child_id).strip()


@public_in("nursery_agents")
@attrs.frozen
class Continued:
    """A private copy of an earlier child's conversation and, if it had one, of its branch.

    The task takes that child's `cwd`, `worktree` and `harness`, unless it has its own. If the
    conversation was not kept, or is another harness's, the task fails with `session_error` before
    any model call.

    Attributes:
        child_id: The id of a child that has ended, such as `result.id`.
    """

    mode: ClassVar[str] = "continued"
    child_id: str = attrs.field(converter=_child_id)


Context: TypeAlias = Independent | Forked | Persistent | Continued


def sessions_folder() -> Path:
    """Return the default folder of persistent sessions."""
    return state_folder() / "sessions"


def state_folder() -> Path:
    """Return the folder in which this library keeps the user's store and sessions."""
    return platformdirs.user_state_path("nursery-agents")


def cache_folder() -> Path:
    """Return the folder in which the command line installs agent programs."""
    return platformdirs.user_cache_path("nursery-agents")
