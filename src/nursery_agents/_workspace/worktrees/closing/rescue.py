"""Saving the work in the worktrees that killed runs have left behind."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...._secrets.masker import Masker
from ...._util.logging import LOG
from ...._util.threads import in_thread
from ...._values.result import Changes
from ...git.sandbox_notes import remove_stale_sandbox_notes
from ..state.claims import Claim, claimed_folders, in_shielded_thread
from .secret_notes import unknown_secrets


class Rescuer:
    """Finds the worktrees whose supervisors are gone, closes them, and logs where the work is.

    Args:
        close: Saves and removes one worktree, and keeps the masker's secrets out of the commit.
    """

    def __init__(self, close: Callable[[Claim, Masker], Awaitable[Changes | None]]) -> None:
        self._close = close
        self._maskers: dict[Path, Masker] = {}  # For each home that has been searched.
        self._postponed: set[Path] = set()  # The worktrees whose rescue needs other secrets.
        self._reported: set[Path] = set()

    async def search_once(self, home: Path, masker: Masker) -> None:
        """Search a new home. Search an old home only if `masker` may allow a postponed rescue."""
        if home not in self._maskers or (self._postponed and self._maskers[home] is not masker):
            self._maskers[home] = masker
            await self._search(home)

    async def search_again(self) -> None:
        """Search all homes again, as the keepers of a killed run hold its locks for a moment."""
        for home in self._maskers:
            await self._search(home)

    async def _search(self, home: Path) -> None:
        with suppress(OSError):
            folders = await in_thread(partial(claimed_folders, home))
            await in_thread(partial(remove_stale_sandbox_notes, home))
            # A nested worktree is saved into the repository of an outer one, and so comes first.
            for is_nested in (True, False):
                for folder in folders:
                    claim = await in_thread(partial(Claim.take_over, folder))
                    if claim is not None and _is_nested(claim) == is_nested:
                        await self._rescue(claim, self._maskers[home])
                    elif claim is not None:
                        await in_shielded_thread(claim.release)

    async def _rescue(self, claim: Claim, masker: Masker) -> None:
        """Close one worktree. A folder that stays keeps its claim, so that each run reports it."""
        unknown = await _secrets_that_forbid_rescue(claim, masker)
        if unknown:
            if claim.folder not in self._postponed:
                LOG.warning(
                    "a killed run left files in %s. They are committed by a run that has the same "
                    "%s, and so can keep that secret off the branch",
                    claim.folder,
                    ", ".join(unknown),
                )
            self._postponed.add(claim.folder)
            await in_shielded_thread(claim.release)
            return
        self._postponed.discard(claim.folder)
        changes = await self._close(claim, masker)
        stays = False
        if changes is not None and changes.folder is not None:
            stays = await in_shielded_thread(Path(changes.folder).exists)
        if changes is not None and claim.folder not in self._reported:
            self._reported.add(claim.folder)
            _report(changes, stays=stays)
        await in_shielded_thread(claim.release if stays else claim.give_up)


def _is_nested(claim: Claim) -> bool:
    """Whether the worktree was made from the repository of another agent's worktree."""
    repositories = (Path(each.repository.common) for each in claim.record.checkouts[:1])
    return any(each.is_relative_to(claim.folder.parent) for each in repositories)


def _report(changes: Changes, *, stays: bool) -> None:
    if changes.branch is not None:
        LOG.warning("a killed run left changes, now on the branch %s", changes.branch)
    if changes.refs:
        LOG.warning("a killed run left work, now on the refs %s", ", ".join(changes.refs))
    if stays:
        LOG.warning("a killed run left files in %s, which is yours to remove", changes.folder)


async def _secrets_that_forbid_rescue(claim: Claim, masker: Masker) -> list[str]:
    """Return the names of the secrets that may be in the work, and that `masker` does not know."""

    def read_notes() -> list[str]:
        try:
            return unknown_secrets(claim.folder, masker) if claim.folder.exists() else []
        except (OSError, ValueError):
            return ["secrets"]  # The names of the secrets cannot be read.

    return await in_shielded_thread(read_notes) if claim.record.stage == "working" else []
