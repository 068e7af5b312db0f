"""The branch into which a merge goes, and the rules under which that branch moves."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final

import trio

from .._util.threads import in_thread
from .._values.context import state_folder
from .._values.identity import digest
from .._workspace.branches.checked_out import find_checked_out
from .._workspace.branches.states import is_our_branch
from .._workspace.commands import Commands
from .._workspace.git import Repository, WorktreeError
from .._workspace.patterns import is_below
from .._workspace.worktrees.state.claims import in_shielded_thread
from ..process.locks import LockedError, WriterLock
from .outcome import MergeError, RefusedError

_MOVE_PATIENCE: Final = 120.0


class Target:
    """One repository's branch, which this merge alone may move. Get one from `open_target`.

    Attributes:
        tip: Where the branch is, or None if the branch has yet to be made.
    """

    def __init__(self, commands: Commands, repository: Repository, name: str) -> None:
        self.repository = repository
        self.name = name
        self.tip: str | None = None
        self._commands = commands
        self._ref = f"refs/heads/{name}"
        # This file exists while the branch is being moved, and its lock stands for the branch.
        self.marker = state_folder() / "merges" / digest([repository.common, name])

    async def begin(self) -> None:
        """Read the branch, or raise `RefusedError` if a merge must not or cannot write to it."""
        if await in_thread(self.marker.exists):  # A merge was killed, perhaps together with git.
            await self.repository.break_lock(self._ref)
        problem = await self._explain_bad_name() or await self._explain_checkout()
        if problem is not None:
            raise RefusedError(problem)
        self.tip = await self._read_tip()

    async def move_to(self, commit: str) -> None:
        """Move or make the branch. Raises `MergeError` if somebody else has moved or taken it."""
        problem = await self._explain_checkout()
        if problem is not None:
            raise MergeError(problem)
        old = {} if self.tip is None else {self._ref: self.tip}
        await in_thread(self.marker.touch)
        try:
            # SIGKILL would leave git's lock behind.
            with trio.fail_after(_MOVE_PATIENCE, shield=True):
                await self.repository.set_refs(self._commands, {self._ref: commit}, old)
        except WorktreeError:
            await in_thread(self.marker.unlink)
            if await self._read_tip() == self.tip:
                raise
            raise MergeError(
                f"somebody else has moved {self._describe()}, so the merge has left it alone. "
                "Merge again to go on from where the branch is now"
            ) from None
        except trio.TooSlowError:
            raise MergeError(f"git took too long to move {self._describe()}") from None
        self.tip = commit
        await in_shielded_thread(self.marker.unlink)

    async def _read_tip(self) -> str | None:
        return (await self.repository.refs(self._commands, self._ref)).get(self._ref)

    async def _explain_checkout(self) -> str | None:
        folder = (await find_checked_out(self._commands, self.repository)).get(self.name)
        if folder is None:
            return None
        return (
            f"the branch {self.name!r} is checked out in {folder}, and a merge touches no "
            "checkout. Merge into another branch, or switch that checkout to another"
        )

    async def _explain_bad_name(self) -> str | None:
        name = self.name
        git = self.repository.git(self._commands)
        question = ("check-ref-format", "--normalize", self._ref)
        is_valid = await git.line(*question, may_find_nothing=True) == self._ref
        if not is_valid or name in ("HEAD", "@") or name.startswith(("-", "refs/")):
            return f"{name!r} is not a name for a branch"
        if is_our_branch(f"{name}/"):
            return f"the name {name!r} is among those kept for the agents' branches"
        listing = await self.repository.list_refs(self._commands, "refs/heads")
        for line in os.fsdecode(listing).split("\n")[:-1]:
            _, ref, symbolic_target = line.split(" ")
            other = ref.removeprefix("refs/heads/")
            if other == name and symbolic_target:
                return f"{self._describe()} only stands for {symbolic_target}"
            # Some file systems ignore case, so `Main` could move `main`.
            ours, theirs = name.casefold(), other.casefold()
            if other != name and (is_below(ours, {theirs}) or is_below(theirs, {ours})):
                return f"the branch {other!r} is in the way of {self._describe()}"
        others = (f"refs/tags/{name}", f"refs/remotes/{name}")
        clashes = (await self.repository.refs(self._commands, *others)).keys() & others
        if clashes and await self._read_tip() is None:
            return f"a new branch {name!r} would be mistaken for {min(clashes)}"
        return None

    def _describe(self) -> str:
        return f"the branch {self.name!r} in {self.repository.top}"


@asynccontextmanager
async def open_target(
    commands: Commands, repository: Repository, name: str
) -> AsyncIterator[Target]:
    """Take the sole right to merge into a branch. Raises `RefusedError`."""
    target = await in_thread(partial(Target, commands, repository, name))
    lock = await in_thread(partial(_lock, target.marker, name))
    try:
        await target.begin()
        yield target
    finally:
        await in_shielded_thread(lock.release)


def _lock(marker: Path, name: str) -> WriterLock:
    try:
        return WriterLock(marker, f"process {os.getpid()}")
    except LockedError as holder:
        raise RefusedError(f"{holder} is merging into {name!r} already") from None
