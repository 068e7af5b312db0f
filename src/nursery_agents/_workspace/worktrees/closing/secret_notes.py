"""Notes of which secrets a worktree's work may contain, for a run that rescues the worktree.

No secret's value is written down. Everything here may block.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Final

from ...._secrets.masker import Masker, masker_for
from ...._values.worktree_env import private_folder
from ...files import sync

# So many digits of a hash tell two tasks' values apart, and are too few to recover a value from.
_MARK_DIGITS: Final = 4


def note_secrets(worktree: str, child_id: str, masker: Masker) -> None:
    """Note the secrets of a child or a subagent, before it does anything in the worktree.

    A variable of the program's own environment is noted by name alone, since many such variables
    change with each login.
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
    """Return the names of the noted secrets that `masker` does not know. Raises `OSError`."""
    known = {(name, mark) for value, name in masker.secrets.items() for mark in ("", _mark(value))}
    files = private_folder(worktree).glob("secrets-*")
    noted = {(name, mark) for file in files for name, mark in json.loads(file.read_bytes())}
    return sorted({name for name, _ in noted - known})


def _mark(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:_MARK_DIGITS]
