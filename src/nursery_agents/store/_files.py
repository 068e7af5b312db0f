"""Listing all that belongs to a store, for a sandbox to hide."""

from contextlib import suppress
from pathlib import Path

from ._database import live_folder, locate
from ._sessions import sessions_folder


def files_to_hide(store: Path) -> tuple[Path, ...]:
    """Return an open store's file, and the files and folders beside that file. This may block.

    A sandbox can hide only what exists, so this makes the folder of the conversations.
    """
    file = locate(store)
    with suppress(OSError):  # No conversation can be saved there either.
        sessions_folder(file).mkdir(0o700, exist_ok=True)
    of_sqlite = (file.with_name(file.name + suffix) for suffix in ("-wal", "-shm"))
    return (file, *of_sqlite, live_folder(file), sessions_folder(file))
