"""Which secrets a worktree's work may have in it, for a run that rescues the worktree.

No value is written down. All of this may block.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Final

from ..._secrets.masker import Masker, masker_for
from ..._values.worktree_env import private_folder
from .files import sync

# These tell one task's value from another's, and are too few to recover a value from.
_MARK_DIGITS: Final = 4


def note_secrets(worktree: str, child_id: str, masker: Masker) -> None:
    """Call this before the child, which may be a subagent, does anything in the worktree.

    A variable of the program's own is noted by name alone, since many change with each login.
    """
    inherited = masker_for().secrets
    notes = {
        (name, "" if value in inherited else _mark(value)) for value, name in masker.secrets.items()
    }
    folder = private_folder(worktree)
    draft = folder / f"draft-of-secrets-{child_id}"
    draft.write_text(json.dumps(sorted(notes)))
    sync([draft], folder)
    draft.replace(folder / f"secrets-{child_id}")
    sync([], folder)


def unknown_secrets(worktree: Path, masker: Masker) -> list[str]:
    """The names of the noted secrets that `masker` could not find. Raises `OSError`."""
    known = {(name, mark) for value, name in masker.secrets.items() for mark in ("", _mark(value))}
    files = private_folder(worktree).glob("secrets-*")
    noted = {(name, mark) for file in files for name, mark in json.loads(file.read_bytes())}
    return sorted({name for name, _ in noted - known})


def _mark(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:_MARK_DIGITS]
