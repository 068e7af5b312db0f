"""Who owns a worktree, in a form that outlasts its owner. All of this may block.

<name>/          the worktree
<name>.private/  our own indexes and objects
<name>.kept/     the agent's files that are on no branch, or that a check must not see
<name>.lock      held by the supervisor and the keepers, so by someone while a process may write
<name>.json      its `Record`, for as long as it is ours to save, to remove or to tell of
"""

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, Self

import attrs
import cattrs

from ..._values.context import state_folder
from ..._values.result import Changes
from ..._values.worktree_env import private_folder
from ...process.locks import LockedError, WriterLock, lock_file_of
from .checkout import Checkout
from .files import sync
from .repository import Repository
from .untracked import Authorship

ROOT_VARIABLE: Final = "NURSERY_AGENTS_WORKTREE_ROOT"
_CONVERTER: Final = cattrs.Converter(detailed_validation=False)


def homes_of(repository: Repository) -> list[Path]:
    """The folders that may have the repository's worktrees. New ones go into the first.

    They are not in the temporary folder, which a reboot may clear.
    """
    common, states = Path(repository.common), [state_folder()]
    if sys.platform == "darwin" and " " in str(states[0]):  # A space breaks some builds.
        states.insert(0, Path.home() / ".local/state/nursery-agents")
    roots = [(state / "worktrees").resolve() for state in states]
    if chosen := os.environ.get(ROOT_VARIABLE):
        # A folder of our own, since a rescue takes all that is in a home for ours.
        roots.insert(0, Path(os.path.expanduser(chosen), "nursery-agents-worktrees").resolve())
    for root in roots:
        if common.is_relative_to(root):  # It is an agent's repository, and must be rescued with it.
            return [root / common.relative_to(root).parts[0]]
    name = f"{common.parent.name}-{hashlib.sha256(bytes(common)).hexdigest()[:8]}"
    homes = [*(root / re.sub(r"[^\w.-]", "_", name) for root in roots), roots[-1] / name]
    return list(dict.fromkeys(homes))


@attrs.frozen(kw_only=True)
class Record:
    """All that a later run needs to save a worktree.

    Attributes:
        checkouts: Each comes before its submodules.
        stage: No agent has worked in a worktree that is "making", so all of it may go.
        changes: Where the work is, once it is "saved".
        is_linked: It is one of git's linked worktrees, as store schema 1 had them.
    """

    branch: str
    subject: str
    checkouts: tuple[Checkout, ...] = ()
    stage: Literal["making", "working", "saved"] = "making"
    authorship: Authorship = attrs.field(factory=Authorship)
    changes: Changes | None = None
    is_linked: bool = False


class Claim:
    """The right to save and remove one worktree."""

    def __init__(self, folder: Path, lock: WriterLock, record: Record) -> None:
        self.folder = folder
        self.private = private_folder(folder)
        self.kept = Path(f"{folder}.kept")
        self.lock = lock
        self.record = record

    @classmethod
    def make(cls, folder: Path, record: Record) -> Self:
        self = cls(folder, WriterLock(folder, "its supervisor"), record)
        try:
            self.update()
        except OSError:
            self.give_up()
            raise
        return self

    @classmethod
    def take_over(cls, folder: Path) -> Self | None:
        """None if it has an owner, has just been dealt with, or is of a later version."""
        try:
            lock = WriterLock(folder, "a later supervisor")
        except (LockedError, OSError):
            return None
        with suppress(OSError):
            if os.path.samestat(os.fstat(lock.fd), lock_file_of(folder).stat()):
                try:
                    return cls(folder, lock, _read_record(folder))
                except (OSError, ValueError, KeyError, TypeError):
                    lock_file_of(folder).unlink()
        lock.release()
        return None

    def update(self, **fields: Any) -> None:
        """Store the record durably. After a power cut, a stale one would throw work away."""
        record = attrs.evolve(self.record, **fields)
        draft = Path(f"{self.folder}.draft")
        with draft.open("w") as stream:
            json.dump(_CONVERTER.unstructure(record), stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(_note_of(self.folder))
        sync([], self.folder.parent)
        self.record = record

    def give_up(self) -> None:
        """No later run will touch the folder, or tell of it."""
        for file in (Path(f"{self.folder}.draft"), _note_of(self.folder)):
            with suppress(OSError):
                file.unlink()
        self.release()

    def release(self) -> None:
        with suppress(OSError):
            lock_file_of(self.folder).unlink()  # Whoever takes over sees that it has gone.
        self.lock.release()


def claimed_folders(home: Path) -> list[Path]:
    """A lock file is empty until its maker holds it, and may outlast its note after a kill."""
    found = {note.with_suffix("") for note in home.glob("*.json")}
    for lock in home.glob("*.lock"):
        with suppress(OSError):
            if lock.stat().st_size:
                found.add(lock.with_suffix(""))
    return sorted(found)


def _read_record(folder: Path) -> Record:
    if not _note_of(folder).exists():
        # Schema 1 deleted the note once the work was committed, and only then the folder.
        is_linked = folder.exists() and not (folder / ".git").is_dir()
        return Record(branch="", subject="", stage="saved", is_linked=is_linked)
    fields = json.loads(_note_of(folder).read_bytes())
    record = (
        _from_schema_1(fields) if "is_filled" in fields else _CONVERTER.structure(fields, Record)
    )
    if any(Path(top.folder).resolve() != folder for top in record.checkouts[:1]):
        raise ValueError("the note is a copy, and its paths lead to the original")
    return record


def _from_schema_1(fields: dict[str, Any]) -> Record:
    old = fields["checkout"]
    common, folder = old["repository"], old["folder"]
    checkout = Checkout(
        folder=folder,
        private=str(private_folder(folder) / "0"),
        prefix="",
        repository=Repository(common, common, os.path.dirname(common)),
        base=old["base"],
    )
    return Record(
        branch=old["branch"],
        subject=old["subject"],
        checkouts=(checkout,),
        stage="working" if fields["is_filled"] else "making",
        is_linked=True,
    )


def _note_of(folder: Path) -> Path:
    return Path(f"{folder}.json")
