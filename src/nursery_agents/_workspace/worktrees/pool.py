"""A supervisor's worktrees, from the checkout to the commit, and those that dead ones left."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple, Protocol, TypeVar

import attrs
import trio

from ..._secrets.masker import Masker
from ..._util.logging import LOG
from ..._util.scopes import in_thread
from ..._util.services import Services
from ..._values.reports import Reaped
from ..._values.result import Attempt, Changes
from ..._values.task import Task
from ..._values.worktree_env import Location
from ...process.keeper_servers import KeeperServers
from ..commands import Commands
from .claims import Claim, claimed_folders, homes_of
from .closing import PATIENCE, Ending, close_worktree
from .git import LOCATING_VARIABLES, WorktreeError
from .making import fill_worktree, new_record
from .repository import Repository, find_repository, resolve_base
from .saving import Versions
from .secret_notes import unknown_secrets
from .worktree import OpenWorktree, explain_missing

_T = TypeVar("_T")
_AT_ONCE: Final = 4


class Folder(NamedTuple):
    task: Task[object]  # With the folder as its `cwd`.
    lock: int | None = None  # For the keepers of all that works there.
    worktree: OpenWorktree | None = None


class Tenant(Protocol):
    """The attempt that works in a folder."""

    @property
    def reaped(self) -> Reaped: ...
    @property
    def masker(self) -> Masker: ...
    def keep(self, changes: Changes, *, is_saved: bool) -> None: ...


def open_folder(
    task: Task[object],
    child_id: str,
    earlier: Sequence[Attempt],
    services: Services,
    attempt: Tenant,
) -> AbstractAsyncContextManager[Folder]:
    """Where one attempt works. Leaving a worktree, shielded, saves it and tells `attempt`.

    Raises:
        WorktreeError: On entry.
    """
    if task.worktree is None:
        return nullcontext(Folder(task))
    return _pool(services).open(task, child_id, earlier, attempt)


async def forget_folders(services: Services, child_id: str) -> None:
    """Call this once a result names the folders that the child's attempts have left."""
    await _pool(services).forget(child_id)


async def rescue_worktrees(services: Services, repository: Repository, masker: Masker) -> None:
    """Save what killed runs left of this repository, now and when `services` end."""
    await _pool(services).visit(repository, masker)


def _pool(services: Services) -> "_Worktrees":
    return services.get(partial(_Worktrees, services), key=_Worktrees)


class _Worktrees(trio.abc.AsyncResource):
    def __init__(self, services: Services) -> None:
        services.get(KeeperServers)  # First, so that it is closed after this.
        self._services = services
        self._homes: dict[Path, Masker] = {}  # Each has the secrets to look for in a rescue.
        self._put_off: set[Path] = set()  # The worktrees whose rescue needs other secrets.
        self._told: set[Path] = set()
        self._unreported: dict[str, list[Claim]] = defaultdict(list)
        self._makers = trio.Semaphore(_AT_ONCE)
        self._savers = trio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def open(
        self, task: Task[object], child_id: str, earlier: Sequence[Attempt], attempt: Tenant
    ) -> AsyncIterator[Folder]:
        name = f"{child_id}-{len(earlier) + 1}" if earlier else child_id
        claims: list[Claim] = []
        folder = None
        try:
            async with self._makers:
                try:
                    with trio.fail_after(PATIENCE):
                        folder = await self._make(
                            task, name, earlier, attempt.masker, claims.append
                        )
                except (OSError, trio.TooSlowError) as error:
                    why = str(error) or f"it took over {PATIENCE:g} s"
                    raise WorktreeError(f"could not make a worktree: {why}") from None
            yield folder
        finally:
            for claim in claims:
                versions = folder.worktree.versions if folder and folder.worktree else Versions()
                changes, is_saved = await self._close(
                    claim, versions, attempt.reaped, attempt.masker
                )
                if changes is None and folder is not None:
                    changes = Changes(base=claim.record.checkouts[0].base)
                if changes is not None:
                    attempt.keep(changes, is_saved=is_saved)
                if changes is not None and changes.folder is not None:
                    self._unreported[child_id].append(claim)  # After a kill, a later run names it.
                else:
                    await _shielded(claim.give_up)

    async def forget(self, child_id: str) -> None:
        for claim in self._unreported.pop(child_id, ()):
            await _shielded(claim.give_up)

    async def visit(self, repository: Repository, masker: Masker) -> Path:
        """Rescue what has not been looked for yet, and return the home of new worktrees."""
        homes = await in_thread(partial(homes_of, repository))
        for home in homes:
            if home not in self._homes or (self._put_off and self._homes[home] is not masker):
                self._homes[home] = masker
                await self._rescue(home)
        return homes[0]

    async def aclose(self) -> None:
        """Look again: right after a kill, the keepers still held their locks."""
        for home in self._homes:
            await self._rescue(home)

    async def _make(
        self,
        task: Task[object],
        name: str,
        earlier: Sequence[Attempt],
        masker: Masker,
        own: Callable[[Claim], None],
    ) -> Folder:
        options, row = task.worktree, task._row
        assert task.cwd is not None
        assert options is not None
        if row and row.path and row.base_lacks_path and not (options.setup or options.copy):
            raise WorktreeError(explain_missing(row.path))
        fixed = [attempt.changes.base for attempt in earlier if attempt.changes]
        wanted = next(filter(None, [*fixed, row.commit if row else None, options.base]))
        async with Commands(self._services) as commands:
            repository, subfolder = await find_repository(commands, task.cwd)
            base = await resolve_base(commands, task.cwd, wanted)
        home = await self.visit(repository, masker)
        record = new_record(attrs.evolve(task, key=task.key and masker.text(task.key)), name)
        own(claim := await in_thread(partial(Claim.make, home / name, record)))
        worktree = OpenWorktree(claim, task, subfolder)
        async with Commands(self._services, claim.lock.fd, spared=True) as commands:
            await fill_worktree(commands, claim, repository, base, has_setup=bool(options.setup))
            await worktree.copy_from(commands, Path(repository.top))
        checkout = _users_checkout(repository, Location.of(task.env))
        unset = {each: None for each in LOCATING_VARIABLES if each in os.environ}
        env = {**unset, **task.env, **Location(str(claim.folder), checkout).variables}
        return Folder(attrs.evolve(task, cwd=worktree.cwd, env=env), claim.lock.fd, worktree)

    async def _close(
        self, claim: Claim, versions: Versions, reaped: Reaped | None, masker: Masker
    ) -> Ending:
        with trio.CancelScope(shield=True):
            try:
                commands = Commands(self._services, claim.lock.fd, spared=True)
                async with self._savers, commands:
                    ending = await close_worktree(commands, claim, versions, reaped, masker)
            except BaseException:
                claim.release()  # A later run finds the claim, and tries again.
                raise
        return ending

    async def _rescue(self, home: Path) -> None:
        with suppress(OSError):
            folders = await in_thread(partial(claimed_folders, home))
            # The worktree of an agent's own repository must be saved into that one first.
            for is_inner in (True, False):
                for folder in folders:
                    claim = await in_thread(partial(Claim.take_over, folder))
                    if claim is not None and _is_inner(claim) == is_inner:
                        await self._rescue_one(claim, self._homes[home])
                    elif claim is not None:
                        await _shielded(claim.release)

    async def _rescue_one(self, claim: Claim, masker: Masker) -> None:
        """A folder that stays keeps its claim, so that each run tells of it until it is gone."""
        if unknown := await _secrets_that_forbid_rescue(claim, masker):
            if claim.folder not in self._put_off:
                LOG.warning(
                    "a killed run left files in %s. They are committed by a run that has the same "
                    "%s, and so can keep that secret off the branch",
                    *(claim.folder, ", ".join(unknown)),
                )
            self._put_off.add(claim.folder)
            await _shielded(claim.release)
            return
        self._put_off.discard(claim.folder)
        changes, _ = await self._close(claim, Versions(), None, masker)
        stays = False
        if changes is not None:
            stays = changes.folder is not None and await _shielded(Path(changes.folder).exists)
            if claim.folder not in self._told:
                self._told.add(claim.folder)
                _tell_of(changes, stays=stays)
        await _shielded(claim.release if stays else claim.give_up)


def _users_checkout(repository: Repository, parents: Location | None) -> str:
    """A worktree of a parent's worktree stands for the same checkout, and has the same trust."""
    top = Path(repository.top)
    if parents is None or not top.is_relative_to(parents.worktree):
        return repository.top
    return str(parents.checkout / top.relative_to(parents.worktree))


def _is_inner(claim: Claim) -> bool:
    repositories = (Path(each.repository.common) for each in claim.record.checkouts[:1])
    return any(each.is_relative_to(claim.folder.parent) for each in repositories)


def _tell_of(changes: Changes, *, stays: bool) -> None:
    if changes.branch is not None:
        LOG.warning("a killed run left changes, now on the branch %s", changes.branch)
    if changes.refs:
        LOG.warning("a killed run left work, now on the refs %s", ", ".join(changes.refs))
    if stays:
        LOG.warning("a killed run left files in %s, which is yours to remove", changes.folder)


async def _secrets_that_forbid_rescue(claim: Claim, masker: Masker) -> list[str]:
    def look() -> list[str]:
        try:
            return unknown_secrets(claim.folder, masker) if claim.folder.exists() else []
        except (OSError, ValueError):
            return ["secrets"]  # Their names cannot be read.

    return await _shielded(look) if claim.record.stage == "working" else []


async def _shielded(function: Callable[[], _T]) -> _T:
    with trio.CancelScope(shield=True), suppress(OSError):
        return await in_thread(function)
    return function()  # There is no thread to be had, and a lock must go all the same.
