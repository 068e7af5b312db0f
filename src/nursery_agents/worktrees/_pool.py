"""A supervisor's worktrees, from the checkout to the commit, and those that dead ones left."""

import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import attrs
import trio

from .._commands import Commands
from .._logging import LOG
from .._result import Changes
from .._scopes import in_thread
from .._services import Services
from .._task import Task
from .._text import one_line
from ..process.wardens import Wardens
from ._claims import Claim, home_of
from ._git import LOCATING_VARIABLES, Checkout, WorktreeError, find_base

_AT_ONCE: Final = 4
_PATIENCE: Final = 600.0  # For one checkout, or one commit and removal.


class Folder(NamedTuple):
    task: Task[object]  # With the folder as its `cwd`.
    lock: int | None = None  # For the keepers of all that works there.


def open_folder(
    task: Task[object],
    child_id: str,
    earlier_attempts: int,
    services: Services,
    keep: Callable[[Changes], None],
) -> AbstractAsyncContextManager[Folder]:
    """Where one attempt works. Leaving a worktree, shielded, commits it and tells `keep`.

    Raises:
        WorktreeError: On entry.
    """
    if task.worktree is None:
        return nullcontext(Folder(task))
    name = f"{child_id}-{earlier_attempts + 1}" if earlier_attempts else child_id
    return services.get(partial(_Worktrees, services), key=_Worktrees).open(task, name, keep)


class _Worktrees(trio.abc.AsyncResource):
    def __init__(self, services: Services) -> None:
        services.get(Wardens)  # First, so that it is closed after this.
        self._services = services
        self._homes: set[Path] = set()
        self._makers = trio.Semaphore(_AT_ONCE)
        self._savers = trio.Semaphore(_AT_ONCE)
        # Git fails when it lists a worktree that is half made or half removed.
        self._bookkeeping = trio.Lock()

    @asynccontextmanager
    async def open(
        self, task: Task[object], name: str, keep: Callable[[Changes], None]
    ) -> AsyncIterator[Folder]:
        claims: list[Claim] = []
        try:
            async with self._makers:
                try:
                    with trio.fail_after(_PATIENCE):
                        cwd = await self._make(task, name, claims.append)
                except (OSError, trio.TooSlowError) as error:
                    why = str(error) or f"it took over {_PATIENCE:g} s"
                    raise WorktreeError(f"could not make a worktree: {why}") from None
            unset = {name: None for name in LOCATING_VARIABLES if name in os.environ}
            yield Folder(attrs.evolve(task, cwd=cwd, env={**unset, **task.env}), claims[0].lock.fd)
        finally:
            for claim in claims:
                if (changes := await self._close(claim)) is not None:
                    keep(changes)

    async def aclose(self) -> None:
        """Look again: right after a kill, the keepers still held their locks."""
        for home in self._homes:
            await self._rescue(home)

    async def _make(self, task: Task[object], name: str, own: Callable[[Claim], None]) -> Path:
        assert task.cwd is not None
        assert task.worktree is not None
        async with Commands(self._services) as commands:
            base = await find_base(commands, task.cwd, task.worktree.base)
        if (home := home_of(base.repository)) not in self._homes:
            self._homes.add(home)
            await self._rescue(home)
        label = "-".join(re.findall(r"[A-Za-z0-9_]+", task.key or ""))[:40].rstrip("-")
        purpose = f" on {one_line(task.key.replace(chr(0), ' '), 50)}" if task.key else ""
        checkout = Checkout(
            repository=str(base.repository),
            folder=str(home / name),
            branch="nursery-agents/" + "-".join(filter(None, [label, name])),
            base=base.commit,
            subject=f"Work of agent {name}{purpose}".encode(errors="replace").decode(),
        )
        own(claim := await in_thread(partial(Claim.make, checkout)))
        async with Commands(self._services, claim.lock.fd, spared=True) as commands:
            async with self._bookkeeping:
                with trio.move_on_after(_PATIENCE, shield=True):
                    await checkout.register(commands)
            await checkout.fill(commands)
        cwd = Path(checkout.folder, base.subfolder)
        await in_thread(partial(cwd.mkdir, parents=True, exist_ok=True))  # It may be untracked.
        await in_thread(claim.mark_filled)
        return cwd

    async def _close(self, claim: Claim) -> Changes | None:
        changes, commands = None, Commands(self._services, claim.lock.fd, spared=True)
        with trio.CancelScope(shield=True):
            try:
                async with self._savers, commands:
                    if claim.is_filled:
                        changes = await self._save(claim, commands)
                    else:
                        await self._discard(claim.checkout, commands)
            finally:
                with suppress(OSError):
                    await in_thread(claim.give_up)
                claim.release()
        return changes

    async def _save(self, claim: Claim, commands: Commands) -> Changes:
        checkout = claim.checkout
        changes = Changes(base=checkout.base, branch=checkout.branch)
        try:
            with trio.fail_after(_PATIENCE):
                # Whoever took it is dead.
                await in_thread(partial(checkout.index_lock.unlink, missing_ok=True))
                changes = await checkout.save(commands)
                await in_thread(claim.give_up)  # Or half a removal would be taken for changes.
                async with self._bookkeeping:
                    await checkout.remove(commands)
        except (WorktreeError, OSError, trio.TooSlowError) as error:
            why = str(error) or f"git took over {_PATIENCE:g} s"
            return attrs.evolve(changes, folder=checkout.folder, error=why)
        if changes.branch is None:
            await self._drop_branch(checkout, commands)
        return changes

    async def _discard(self, checkout: Checkout, commands: Commands) -> None:
        with suppress(WorktreeError), trio.move_on_after(_PATIENCE):
            async with self._bookkeeping:
                await checkout.remove(commands, force=True)
        await self._drop_branch(checkout, commands)

    async def _drop_branch(self, checkout: Checkout, commands: Commands) -> None:
        with suppress(WorktreeError), trio.move_on_after(_PATIENCE):
            async with self._bookkeeping:
                await checkout.drop_branch(commands)

    async def _rescue(self, home: Path) -> None:
        with suppress(OSError):
            for note in await in_thread(lambda: sorted(home.glob("*.json"))):
                if (claim := await in_thread(partial(Claim.take_over, note))) is None:
                    continue
                changes = await self._close(claim)
                if changes is not None and changes.folder is not None:
                    LOG.warning("a killed run left a worktree, which stays: %s", changes.folder)
                elif changes is not None and changes.branch is not None:
                    LOG.warning("a killed run left changes, now on the branch %s", changes.branch)
