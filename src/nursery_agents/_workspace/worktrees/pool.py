"""The life of a supervisor's worktrees, from the checkout to the commit."""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple, Protocol

import attrs
import trio

from ..._secrets.masker import Masker
from ..._util.services import Services
from ..._util.threads import in_thread
from ..._values.reports import Reaped
from ..._values.result import Attempt, Changes
from ..._values.sandbox import SandboxChoice, anchored_at
from ..._values.task import Task, row_of
from ..._values.worktree_env import Location
from ...process.keeper_servers import KeeperServers
from ...process.sandbox.reach import find_hidden_in_worktree
from ..commands import Commands
from ..confinement import confined
from ..git import (
    PREFIX,
    Repository,
    WorktreeError,
    find_repository,
    resolve_base,
)
from .closing.closing import PATIENCE, Closed, close_worktree
from .closing.rescue import Rescuer
from .making.git_sandbox import confine_git, parents_sandbox
from .making.making import fill_worktree, new_record
from .making.starting_point import StartingPoint, find_earlier_work, kept_folder_of
from .state.claims import Claim, ClaimRecord, homes_of, in_shielded_thread
from .working.check_history import CheckHistory
from .working.open_worktree import OpenWorktree, explain_missing
from .working.processes import confined_to, environment_in

_AT_ONCE: Final = 4


class Folder(NamedTuple):
    """The folder in which one attempt works.

    Attributes:
        task: The attempt's task, with the folder as its `cwd`.
        lock: A descriptor for the keepers to hold while any of their processes works there.
    """

    task: Task[object]
    lock: int | None = None
    worktree: OpenWorktree | None = None


class FolderUser(Protocol):
    """What `open_folder` needs from the attempt that works in the folder."""

    @property
    def reaped(self) -> Reaped: ...
    @property
    def masker(self) -> Masker: ...
    def keep(self, changes: Changes, *, is_saved: bool) -> None: ...


class _Source(NamedTuple):
    """What an attempt's worktree is made from.

    Attributes:
        subfolder: The path of the task's `cwd` from the top of the user's checkout.
        kept: The folder with the files that an earlier child left outside git, if any.
    """

    repository: Repository
    subfolder: str
    start: StartingPoint
    kept: Path | None


def open_folder(
    task: Task[object],
    child_id: str,
    earlier: Sequence[Attempt],
    services: Services,
    attempt: FolderUser,
    on_top_of: Changes | None = None,
    private: Sequence[Path] = (),
) -> AbstractAsyncContextManager[Folder]:
    """Open the folder in which one attempt works: a new worktree, if the task asks for one.

    Leaving a worktree saves the work, shielded, and passes the changes to `attempt.keep`.

    With `on_top_of`, the worktree starts from the work of an earlier child, and its checks and its
    changes cover that work too. An attempt that ends before its agent starts keeps `on_top_of` as
    its changes, so that another child can still go on from that attempt.

    A sandbox hides the files and folders in `private`.

    Raises:
        WorktreeError: On entry.
    """
    assert task.cwd is not None
    if task.worktree is None:
        return nullcontext(Folder(confined(task, task.cwd, (), private)))
    return _pool(services).open(task, child_id, earlier, attempt, on_top_of, private)


def open_scratch_worktree(
    services: Services,
    repository: Repository,
    commit: str,
    masker: Masker,
    *,
    has_setup: bool,
    sandbox: SandboxChoice,
    private: Sequence[Path],
) -> AbstractAsyncContextManager[Claim]:
    """Open a worktree for no agent, of which nothing is saved. Raises `WorktreeError` on entry.

    With a `sandbox`, which has no relative path, git runs there in a sandbox that hides `private`.
    """
    return _pool(services).open_scratch(
        repository, commit, masker, sandbox, private, has_setup=has_setup
    )


async def forget_folders(services: Services, child_id: str) -> None:
    """Give up the claims on a child's folders. Call this once a result names the folders."""
    await _pool(services).forget(child_id)


async def rescue_worktrees(services: Services, repository: Repository, masker: Masker) -> None:
    """Save the worktrees that killed runs left of this repository, now and when `services` end."""
    await _pool(services).rescue(repository, masker)


def _pool(services: Services) -> "_Worktrees":
    return services.get(partial(_Worktrees, services), key=_Worktrees)


class _Worktrees(trio.abc.AsyncResource):
    """All worktrees of one supervisor. Only a few are made, or saved, at a time."""

    def __init__(self, services: Services) -> None:
        services.get(KeeperServers)  # Services close in reverse order, and this one needs keepers.
        self._services = services
        self._rescuer = Rescuer(self._close_abandoned)
        self._unreported: dict[str, list[Claim]] = defaultdict(list)
        # Each child's starting points, since a branch may move between two of its attempts.
        self._starts: dict[str, dict[Changes, StartingPoint]] = defaultdict(dict)
        self._makers = trio.Semaphore(_AT_ONCE)
        self._savers = trio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def open(
        self,
        task: Task[object],
        child_id: str,
        earlier: Sequence[Attempt],
        attempt: FolderUser,
        on_top_of: Changes | None,
        private: Sequence[Path],
    ) -> AsyncIterator[Folder]:
        name = f"{child_id}-{len(earlier) + 1}" if earlier else child_id
        claim = None
        folder = None
        try:
            async with self._making():
                masker = attempt.masker
                source = await self._find_source(task, child_id, earlier, on_top_of)
                record = new_record(task, name, masker)
                claim = await self._claim(source.repository, name, record, masker)
                folder = await self._fill(claim, source, task, private)
            yield folder
        finally:
            if claim is not None:
                worktree = None if folder is None else folder.worktree
                await self._end_attempt(claim, worktree, child_id, attempt, on_top_of)
            elif on_top_of is not None:
                attempt.keep(on_top_of, is_saved=True)

    @asynccontextmanager
    async def open_scratch(
        self,
        repository: Repository,
        commit: str,
        masker: Masker,
        sandbox: SandboxChoice,
        private: Sequence[Path],
        *,
        has_setup: bool,
    ) -> AsyncIterator[Claim]:
        # The claim stays at its first stage, at which closing or rescuing it only removes it.
        name = f"merge-{secrets.token_hex(6)}"
        record = ClaimRecord(branch=f"{PREFIX}/{name}", subject="")
        claim = None
        try:
            async with self._making():
                claim = await self._claim(repository, name, record, masker)
                async with Commands(self._services, claim.lock.fd, spared=True) as commands:
                    start = StartingPoint(commit)
                    confinement = confine_git(claim, repository, sandbox, private)
                    await fill_worktree(
                        commands,
                        claim,
                        repository,
                        start,
                        has_setup=has_setup,
                        confinement=confinement,
                    )
            yield claim
        finally:
            if claim is not None:
                stays = await self._close_abandoned(claim, masker)
                await in_shielded_thread(claim.release if stays else claim.give_up)

    async def forget(self, child_id: str) -> None:
        self._starts.pop(child_id, None)
        for claim in self._unreported.pop(child_id, ()):
            await in_shielded_thread(claim.give_up)

    async def rescue(self, repository: Repository, masker: Masker) -> Path:
        """Save what killed runs left of `repository`, and return the home for new worktrees."""
        homes = await in_thread(partial(homes_of, repository))
        for home in homes:
            await self._rescuer.search_once(home, masker)
        return homes[0]

    async def aclose(self) -> None:
        await self._rescuer.search_again()

    @asynccontextmanager
    async def _making(self) -> AsyncIterator[None]:
        """Wait for a turn to make a worktree, and turn any failure into a `WorktreeError`."""
        async with self._makers:
            try:
                with trio.fail_after(PATIENCE):
                    yield
            except (OSError, trio.TooSlowError) as error:
                why = str(error) or f"it took over {PATIENCE:g} s"
                raise WorktreeError(f"could not make a worktree: {why}") from None

    async def _find_source(
        self,
        task: Task[object],
        child_id: str,
        earlier: Sequence[Attempt],
        on_top_of: Changes | None,
    ) -> _Source:
        assert task.cwd is not None
        parent = parents_sandbox(task)
        async with Commands(self._services) as outside:
            repository, subfolder = await find_repository(outside, task.cwd, parent)
            commands = outside.within(parent)
            if on_top_of is None:
                base = await resolve_base(commands, task.cwd, _choose_base(task, earlier))
                return _Source(repository, subfolder, StartingPoint(base), None)
            starts = self._starts[child_id]
            if on_top_of not in starts:
                starts[on_top_of] = await find_earlier_work(commands, task.cwd, on_top_of)
            return _Source(repository, subfolder, starts[on_top_of], kept_folder_of(on_top_of))

    async def _claim(
        self, repository: Repository, name: str, record: ClaimRecord, masker: Masker
    ) -> Claim:
        """Claim a new worktree, which the caller must close even after a failure."""
        home = await self.rescue(repository, masker)
        return await in_thread(partial(Claim.make, home / name, record))

    async def _fill(
        self, claim: Claim, source: _Source, task: Task[object], private: Sequence[Path]
    ) -> Folder:
        """Put the files of an attempt into its worktree."""
        assert task.cwd is not None
        assert task.worktree is not None
        repository, subfolder, start, kept = source
        parent = parents_sandbox(task)
        worktree = OpenWorktree(claim, task, subfolder, kept)
        sandbox = task.sandbox and anchored_at(task.sandbox, task.cwd)
        confine = partial(confine_git, claim, repository, sandbox, private, parent)
        confinement = confine() if parent is None else await in_thread(confine)
        async with Commands(self._services, claim.lock.fd, spared=True) as commands:
            await fill_worktree(
                commands,
                claim,
                repository,
                start,
                has_setup=bool(task.worktree.setup),
                confinement=confinement,
                parent=parent,
            )
            # A link that a sandboxed agent has made must lead to nothing that the agent lacks.
            copier = commands.within(confinement) if parent or repository.confinement else commands
            await worktree.copy_from(copier, Path(repository.top))
            env = environment_in(claim, repository, task.env)
            location = Location.of(env)
            if sandbox and sandbox.hide and location is not None:
                hidden = await in_thread(partial(find_hidden_in_worktree, sandbox, location))
                for checkout in claim.record.checkouts:
                    await checkout.overlook(commands, hidden)
        moved = attrs.evolve(task, cwd=worktree.cwd, env=env)
        return Folder(confined_to(claim, moved, task.cwd, private), claim.lock.fd, worktree)

    async def _end_attempt(
        self,
        claim: Claim,
        worktree: OpenWorktree | None,
        child_id: str,
        attempt: FolderUser,
        on_top_of: Changes | None,
    ) -> None:
        """Close a worktree and report its changes. `worktree` is None if the making has failed."""
        history = CheckHistory() if worktree is None else worktree.history
        changes, is_saved = await self._close(claim, history, attempt.reaped, attempt.masker)
        reported = changes or on_top_of
        if reported is None and worktree is not None:
            reported = Changes(base=claim.top.origin)
        if reported is not None:
            attempt.keep(reported, is_saved=is_saved)
        if changes is not None and changes.folder is not None:
            # Keep the claim, so that after a kill a later run reports the folder.
            self._unreported[child_id].append(claim)
        else:
            await in_shielded_thread(claim.give_up)

    async def _close(
        self, claim: Claim, history: CheckHistory, reaped: Reaped | None, masker: Masker
    ) -> Closed:
        with trio.CancelScope(shield=True):
            try:
                commands = Commands(self._services, claim.lock.fd, spared=True)
                async with self._savers, commands:
                    closed = await close_worktree(commands, claim, history, reaped, masker)
            except BaseException:
                claim.release()  # A later run finds the claim, and tries again.
                raise
        return closed

    async def _close_abandoned(self, claim: Claim, masker: Masker) -> Changes | None:
        closed = await self._close(claim, CheckHistory(), None, masker)
        return closed.changes


def _choose_base(task: Task[object], earlier: Sequence[Attempt]) -> str:
    """Return the base of a task that starts afresh. Raises `WorktreeError`."""
    options = task.worktree
    assert options is not None
    row = row_of(task)
    if row and row.path and row.base_lacks_path and not (options.setup or options.copy):
        raise WorktreeError(explain_missing(row.path))
    fixed = [attempt.changes.base for attempt in earlier if attempt.changes]
    return next(filter(None, [*fixed, row.commit if row else None, options.base]))
