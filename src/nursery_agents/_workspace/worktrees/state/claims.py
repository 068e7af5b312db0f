"""Claims: files that say who owns a worktree, and that outlast the owner.

    <name>/          the worktree
    <name>.private/  this library's own indexes and objects
    <name>.kept/     the agent's files that are on no branch, or that a check must not see
    <name>.lock      held by the supervisor and the keepers, and so while any process may write
    <name>.json      the `ClaimRecord`, until nothing is left to save, remove or report

These lie in a home, which is a folder for the worktrees of one repository. Everything here may
block, apart from `in_shielded_thread`.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, Self, TypeVar

import attrs
import trio

from ...._util.threads import in_thread
from ...._values.context import state_folder
from ...._values.result import Changes
from ...._values.worktree_env import private_folder
from ....process.locks import LockedError, WriterLock, lock_file_of
from ...files import move_files, remove_empty_folders, sync
from ...git import Repository
from ...git.sandbox_notes import CONVERTER
from .checkout import Checkout
from .untracked import Authorship

_T = TypeVar("_T")
ROOT_VARIABLE: Final = "NURSERY_AGENTS_WORKTREE_ROOT"
KEPT_SUFFIX: Final = ".kept"


def homes_of(repository: Repository) -> list[Path]:
    """Return the folders that may have the repository's worktrees. The first gets new worktrees.

    No home is in the temporary folder, which a reboot may clear.
    """
    common = Path(repository.common)
    states = [state_folder()]
    if sys.platform == "darwin" and " " in str(states[0]):  # A space breaks some builds.
        states.insert(0, Path.home() / ".local/state/nursery-agents")
    roots = [(state / "worktrees").resolve() for state in states]
    chosen = os.environ.get(ROOT_VARIABLE)
    if chosen:
        # Use a subfolder, since a rescue takes everything in a home to be this library's.
        roots.insert(0, Path(os.path.expanduser(chosen), "nursery-agents-worktrees").resolve())
    for root in roots:
        if common.is_relative_to(root):
            # The repository is in an agent's worktree, and both must be rescued together.
            return [root / common.relative_to(root).parts[0]]
    name = f"{common.parent.name}-{hashlib.sha256(bytes(common)).hexdigest()[:8]}"
    homes = [*(root / re.sub(r"[^\w.-]", "_", name) for root in roots), roots[-1] / name]
    return list(dict.fromkeys(homes))


@attrs.frozen(kw_only=True)
class ClaimRecord:
    """All that a later run needs to save a worktree.

    Attributes:
        checkouts: Each checkout comes before its submodules.
        stage: While this is "making", no agent has worked yet, so everything may be removed.
        changes: Where the work is, once the stage is "saved".
        is_linked: The worktree is one of git's linked worktrees, which store schema 1 used.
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

    def __init__(self, folder: Path, lock: WriterLock, record: ClaimRecord) -> None:
        self.folder = folder
        self.private = private_folder(folder)
        self.git_files = self.private / "git"  # Our git commands write only here, in a sandbox.
        self.all_homes = folder.parent.parent
        self.kept = Path(f"{folder}{KEPT_SUFFIX}")
        self.lock = lock
        self.record = record

    @classmethod
    def make(cls, folder: Path, record: ClaimRecord) -> Self:
        """Claim a new worktree. Raises `OSError`."""
        self = cls(folder, WriterLock(folder, "its supervisor"), record)
        try:
            self.update()
        except OSError:
            self.give_up()
            raise
        return self

    @classmethod
    def take_over(cls, folder: Path) -> Self | None:
        """Claim a worktree that a killed run has left.

        Return None if the worktree has an owner, has just been closed, or is of a later version.
        """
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

    @property
    def top(self) -> Checkout:
        """The checkout of the top repository. A worktree that is being made may not have it yet."""
        return self.record.checkouts[0]

    def make_subfolder(self, subfolder: str) -> bool:
        """Make a folder in the worktree. Return False if a link on its way leads out of there."""
        folder = self.folder / subfolder
        if not Path(os.path.realpath(folder)).is_relative_to(self.folder):
            return False
        folder.mkdir(parents=True, exist_ok=True)
        return True

    def bring_back_hidden(self) -> None:
        """Move the agent's hidden files back, over any files that a check has made."""
        move_files(self.record.authorship.hidden, self.kept, self.folder)
        remove_empty_folders(self.kept)

    def update(self, **fields: Any) -> None:
        """Store the record durably. After a power cut, a stale record would throw work away."""
        record = attrs.evolve(self.record, **fields)
        draft = Path(f"{self.folder}.draft")
        with draft.open("w") as stream:
            json.dump(CONVERTER.unstructure(record), stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(_record_file(self.folder))
        sync([], self.folder.parent)
        self.record = record

    def give_up(self) -> None:
        """End the claim for good, so that no later run touches or reports the folder."""
        for file in (Path(f"{self.folder}.draft"), _record_file(self.folder)):
            with suppress(OSError):
                file.unlink()
        self.release()

    def release(self) -> None:
        """Unlock the claim but keep its record, so that a later run can take over."""
        with suppress(OSError):
            lock_file_of(self.folder).unlink()  # `take_over` notices if it locked a deleted file.
        self.lock.release()


async def in_shielded_thread(function: Callable[[], _T]) -> _T:
    """Run a blocking step that must not be skipped, such as the release of a claim."""
    with trio.CancelScope(shield=True), suppress(OSError):
        return await in_thread(function)
    return function()  # No thread could be started, and the lock must be released all the same.


def claimed_folders(home: Path) -> list[Path]:
    """Return the worktrees in `home` that have a record or a lock file.

    A lock file may outlast its record after a kill. An empty lock file is skipped, because its
    maker does not hold the lock yet.
    """
    found = {file.with_suffix("") for file in home.glob("*.json")}
    for lock in home.glob("*.lock"):
        with suppress(OSError):
            if lock.stat().st_size:
                found.add(lock.with_suffix(""))
    return sorted(found)


def _read_record(folder: Path) -> ClaimRecord:
    if not _record_file(folder).exists():
        # Schema 1 deleted the record once the work was committed, and only then the folder.
        is_linked = folder.exists() and not (folder / ".git").is_dir()
        return ClaimRecord(branch="", subject="", stage="saved", is_linked=is_linked)
    fields = json.loads(_record_file(folder).read_bytes())
    record = (
        _from_schema_1(fields)
        if "is_filled" in fields
        else CONVERTER.structure(fields, ClaimRecord)
    )
    if any(Path(top.folder).resolve() != folder for top in record.checkouts[:1]):
        raise ValueError("the record is a copy, and its paths lead to the original")
    return record


def _from_schema_1(fields: dict[str, Any]) -> ClaimRecord:
    old = fields["checkout"]
    common = old["repository"]
    folder = old["folder"]
    checkout = Checkout(
        folder=folder,
        private=str(private_folder(folder) / "0"),
        prefix="",
        repository=Repository(common, common, os.path.dirname(common)),
        base=old["base"],
    )
    return ClaimRecord(
        branch=old["branch"],
        subject=old["subject"],
        checkouts=(checkout,),
        stage="working" if fields["is_filled"] else "making",
        is_linked=True,
    )


def _record_file(folder: Path) -> Path:
    return Path(f"{folder}.json")
