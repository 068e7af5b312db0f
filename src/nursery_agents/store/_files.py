"""Where a store's file is, and the folders beside that file. Everything here may block.

store.db
store.db-live/        the sockets of the store's users
store.db-sessions/    the kept conversations, a file for each child
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


def locate(path: Path) -> Path:
    """Return the real path of the store's file, so that all users agree on the files beside it."""
    return Path(os.path.realpath(path / "store.db" if os.path.isdir(path) else path))


def live_folder(path: Path) -> Path:
    return path.with_name(path.name + "-live")


def make_live_folder(path: Path) -> Path:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    live_folder(path).mkdir(0o700, exist_ok=True)
    return live_folder(path)


def sessions_folder(store: Path) -> Path:
    return store.with_name(store.name + "-sessions")


def session_name(child_id: str) -> str:
    return f"{child_id}.jsonl"


def session_files(store: Path) -> list[Path]:
    """Return the files of all conversations, with any that a kill has left half written."""
    return [*sessions_folder(store).glob("*.*")]


def delete_sessions(files: Collection[Path], kept_children: Collection[str]) -> None:
    for file in files:
        if file.stem not in kept_children:
            with suppress(OSError):  # The next pruning tries again.
                file.unlink()


def files_to_hide(store: Path) -> tuple[Path, ...]:
    """Return an open store's file, and the files and folders beside that file. This may block.

    A sandbox can hide only what exists, so this makes the folder of the conversations.
    """
    file = locate(store)
    with suppress(OSError):  # No conversation can be saved there either.
        sessions_folder(file).mkdir(0o700, exist_ok=True)
    of_sqlite = (file.with_name(file.name + suffix) for suffix in ("-wal", "-shm"))
    return (file, *of_sqlite, live_folder(file), sessions_folder(file))
