"""The conversations that are kept beside a store, a file for each child. All of this may block."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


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
