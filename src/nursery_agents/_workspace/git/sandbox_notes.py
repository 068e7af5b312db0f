"""The note beside a sandboxed task's worktree, which says how to run git in there. This may block.

Results of subagents name the agent's repository, and a merge or a resume then looks into that
repository. So the note stays for as long as the folder does, even after the claim has ended.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Final

import attrs
import cattrs
from cattrs.gen import make_dict_unstructure_fn, override

from ..._values.sandbox import Confinement
from ..no_links import read_file, write_file
from .running import WorktreeError

_SUFFIX: Final = ".git-sandbox"

# This converts all that is stored about a worktree. A task's `env` never reaches the disk.
CONVERTER: Final = cattrs.Converter(detailed_validation=False)
CONVERTER.register_unstructure_hook(
    Confinement, make_dict_unstructure_fn(Confinement, CONVERTER, env=override(omit=True))
)


def note_sandbox(worktree: Path, confinement: Confinement) -> None:
    """Note the sandbox of git in a new worktree, without the other folders that git may change."""
    assert confinement.sandbox is not None
    narrowed = attrs.evolve(confinement, sandbox=attrs.evolve(confinement.sandbox, write=()))
    write_file(Path(f"{worktree}{_SUFFIX}"), json.dumps(CONVERTER.unstructure(narrowed)).encode())


def find_noted_sandbox(folder: Path) -> Confinement | None:
    """Return the sandbox of the worktree that has `folder`, if any. Raises `WorktreeError`."""
    real = Path(os.path.realpath(folder))
    for each in (*reversed(real.parents), real):  # An inner note may be the agent's.
        note = f"{each}{_SUFFIX}"
        if os.path.lexists(note):
            try:
                text = read_file(Path(note))
                return CONVERTER.structure(json.loads(text), Confinement)
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise WorktreeError(f"cannot read {note}: {error}") from None
    return None


def remove_sandbox_note(worktree: Path) -> None:
    with suppress(OSError):
        Path(f"{worktree}{_SUFFIX}").unlink()


def remove_stale_sandbox_notes(home: Path) -> None:
    """Remove the notes of the folders that stayed, and that the user has since removed."""
    for note in home.glob(f"*{_SUFFIX}"):
        if not note.with_suffix("").exists():
            remove_sandbox_note(note.with_suffix(""))
