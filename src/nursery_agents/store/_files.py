"""The names of all that belongs to a store."""

from pathlib import Path

from ._database import live_folder
from ._sessions import sessions_folder


def files_of_store(store: Path) -> tuple[Path, ...]:
    """Return the store's file, and the files and folders that may lie beside that file."""
    of_sqlite = (store.with_name(store.name + suffix) for suffix in ("-wal", "-shm"))
    return (store, *of_sqlite, live_folder(store), sessions_folder(store))
