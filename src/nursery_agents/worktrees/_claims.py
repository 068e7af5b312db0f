"""Who owns a worktree, in a form that outlasts its owner. All of this may block.

<name>/       the worktree
<name>.lock   held by the supervisor and the keepers, so by someone while a process may write
<name>.json   its `Checkout`, for as long as it is ours to save and remove
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import attrs

from .._context import state_folder
from ..process.locks import LockedError, WriterLock, lock_file_of
from ._git import Checkout


def home_of(repository: Path) -> Path:
    """Not in the temporary folder, which a reboot may clear."""
    digest = hashlib.sha256(bytes(repository)).hexdigest()[:8]
    return state_folder() / "worktrees" / f"{repository.parent.name}-{digest}"


class Claim:
    """The right to save and remove one worktree.

    Attributes:
        is_filled: An agent may have worked there. Before that, files are missing but not deleted.
    """

    def __init__(self, checkout: Checkout, lock: WriterLock, *, is_filled: bool) -> None:
        self.checkout = checkout
        self.lock = lock
        self.is_filled = is_filled
        self._note = Path(checkout.folder + ".json")

    @classmethod
    def make(cls, checkout: Checkout) -> Self:
        self = cls(checkout, WriterLock(Path(checkout.folder), "its supervisor"), is_filled=False)
        try:
            self._write()
        except OSError:
            self.release()
            raise
        return self

    @classmethod
    def take_over(cls, note: Path) -> Self | None:
        """None if it has an owner, or has just been dealt with."""
        try:
            lock = WriterLock(note.with_suffix(""), "a later supervisor")
        except (LockedError, OSError):
            return None
        try:
            fields = json.loads(note.read_bytes())
            return cls(Checkout(**fields["checkout"]), lock, is_filled=fields["is_filled"])
        except (OSError, ValueError, KeyError, TypeError):
            lock.release()
            return None

    def mark_filled(self) -> None:
        self._write(is_filled=True)
        self.is_filled = True

    def give_up(self) -> None:
        """No later run will touch the folder."""
        with suppress(OSError):
            self._note.unlink()

    def release(self) -> None:
        with suppress(OSError):
            lock_file_of(Path(self.checkout.folder)).unlink()  # Its name is never used again.
        self.lock.release()

    def _write(self, *, is_filled: bool = False) -> None:
        with self._note.open("w") as stream:
            json.dump({"checkout": attrs.asdict(self.checkout), "is_filled": is_filled}, stream)
            stream.flush()
            # After a power cut, a stale note would have the agent's work thrown away.
            os.fsync(stream.fileno())
