"""Snapshots of a worktree: what would be committed, and which of the agent's files would not."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from ...._util.threads import in_thread
from ...commands import Commands
from ...patterns import all_parents, is_below
from . import linked
from .agents_git import AgentsGit, read_agents_git, read_head
from .checkout import Checkout
from .claims import Claim
from .untracked import Kind, Untracked, find_untracked, sign_repository

# git would wait for ever on a FIFO in the place of a file that it reads.
_DELETE_FIFOS: Final = (
    *("find", ".", "-type", "p", "(", "-path", "*/.git*", "-o", "-name", ".lfsconfig", ")"),
    "-delete",
)


class CheckoutState(NamedTuple):
    """One checkout at one moment.

    Attributes:
        tree: What would be committed. Submodules are at the commits that the agent's index gives.
        written: The files that were read to make `tree`, from the checkout's own top.
    """

    checkout: Checkout
    git_folder: Path
    agents_git: AgentsGit
    tree: str
    written: list[str]

    @property
    def lfs_storages(self) -> list[Path]:
        """Where Git LFS has put the new files, for our own commands and for the agent's."""
        storage = self.checkout.lfs_storage
        simplify = os.path.realpath if os.path.isabs(storage) else os.path.normpath
        return [Path(self.checkout.private, "lfs"), Path(simplify(self.git_folder / storage))]


@attrs.frozen
class Snapshot:
    """A whole worktree at one moment. Paths start from the worktree's top.

    Attributes:
        states: The state of each checkout, by prefix. A submodule that was removed has no state.
        untracked: All untracked files but caches, whoever made them.
        agents_own: The part of `untracked` that is the agent's work.
        roots: The topmost untracked files and folders, caches included.
    """

    states: dict[str, CheckoutState]
    untracked: dict[str, Untracked]
    agents_own: dict[str, Untracked]
    roots: list[str]

    @property
    def left_out(self) -> dict[str, Kind]:
        """The agent's work that the trees lack."""
        return {path: e.kind for path, e in self.agents_own.items() if e.kind is not Kind.NEW}

    @property
    def trees(self) -> dict[str, str]:
        return {prefix: state.tree for prefix, state in self.states.items()}

    def foreign_paths(self) -> list[str]:
        """Return a few paths that cover every file which git would add but is not the agent's."""
        shared = all_parents(self.agents_own)
        whole = {root for root in self.roots if root not in shared}
        others = self.untracked.keys() - self.agents_own.keys()
        addable = [path for path in others if self.untracked[path].kind is not Kind.IGNORED]
        return sorted(whole | {path for path in addable if not is_below(path, whole)})

    async def changed_paths(self, commands: Commands, since: Mapping[str, str]) -> set[str]:
        """Return the paths that differ from the trees in `since`, by prefix, or from the base."""
        changed: set[str] = set()
        for prefix, state in self.states.items():
            start = since.get(prefix, state.checkout.base)
            if start != state.tree:
                options = ("-r", "-z", "--name-only", "--ignore-submodules=none")
                git = state.checkout.git(commands)
                paths = await git.records("diff-tree", *options, start, state.tree, "--")
                changed.update(prefix + path for path in paths)
        return changed


async def take_snapshot(commands: Commands, claim: Claim, *, adds_files: bool = True) -> Snapshot:
    """Take a snapshot of a claimed worktree. Raises `WorktreeError` or `OSError`.

    Without `adds_files`, no untracked file counts as the agent's.
    """
    states = {}
    all_untracked: dict[str, Untracked] = {}
    agents_own: dict[str, Untracked] = {}
    all_roots = []
    present = {""}  # The prefixes of the checkouts that are still in place.
    authorship = claim.record.authorship
    copied = set(authorship.copied)
    filled = {checkout.prefix for checkout in claim.record.checkouts}
    confinement = claim.top.confinement
    if confinement is not None:
        await commands.within(confinement).run(_DELETE_FIFOS, claim.folder, {})
    for checkout in claim.record.checkouts:
        if checkout.prefix not in present:
            continue
        git_folder, agents_git = await _read_git_folder(commands, claim, checkout)
        tracked = await checkout.track(commands, git_folder, partial(is_below, roots=copied))
        roots, addable = await checkout.list_untracked(commands)
        find = partial(
            _find_untracked_files, checkout, roots, addable, tracked.gitlinks, filled, copied
        )
        untracked, submodules = await in_thread(find)
        own = authorship.agents_own(untracked) if adds_files else {}
        new = [p.removeprefix(checkout.prefix) for p, e in own.items() if e.kind is Kind.NEW]
        refused = await checkout.add(commands, [*tracked.touched, *new])
        for path in {checkout.prefix + each for each in refused} & own.keys():
            own[path] = untracked[path] = own[path]._replace(kind=Kind.IGNORED)
        git = checkout.git(commands)
        if tracked.is_base and not new:
            tree = await git.line("rev-parse", f"{checkout.base}^{{tree}}")
        else:
            tree = await checkout.write_tree(git)
        written = [path for path in (*tracked.touched, *new) if path not in refused]
        states[checkout.prefix] = CheckoutState(checkout, git_folder, agents_git, tree, written)
        all_untracked |= untracked
        agents_own |= own
        all_roots += [checkout.prefix + root for root in roots]
        present |= submodules
    return Snapshot(states, all_untracked, agents_own, all_roots)


async def _read_git_folder(
    commands: Commands, claim: Claim, checkout: Checkout
) -> tuple[Path, AgentsGit]:
    if claim.record.is_linked:  # A linked worktree shares the user's refs.
        folder = linked.git_folder_of(claim)
        refs = await checkout.repository.refs(commands)
        return folder, await in_thread(partial(read_head, folder, refs))
    folder = await in_thread(checkout.locate_git_folder)
    return folder, await in_thread(partial(read_agents_git, folder))


def _find_untracked_files(
    checkout: Checkout,
    roots: list[str],
    addable: set[str],
    gitlinks: list[str],
    filled: Collection[str],
    copied: Collection[str],
) -> tuple[dict[str, Untracked], set[str]]:
    """Return the untracked files, and the prefixes of the filled submodules that remain."""
    top = Path(checkout.folder)
    prefix = checkout.prefix
    found = dict(find_untracked(top, roots, addable))
    submodules = set()
    for path in gitlinks:  # git itself never looks into a submodule's folder.
        names = os.listdir(top / path)
        if ".git" not in names:
            found.update(find_untracked(top, [f"{path}/{name}" for name in names], ()))
        elif f"{prefix}{path}/" in filled:
            submodules.add(f"{prefix}{path}/")
        else:
            found[path] = Untracked(Kind.SUBMODULE, sign_repository(top / path))
    untracked = {prefix + path: each for path, each in found.items()}
    for path, each in untracked.items():
        if each.kind is Kind.NEW and is_below(path, copied):
            untracked[path] = each._replace(kind=Kind.IGNORED)
    return untracked, submodules
