"""Giving a worktree the state in which an earlier child left its own, after the set-up has run."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from ...._util.threads import in_thread
from ...commands import Commands
from ...files import is_real_folder, move_files
from ...git import find_differences
from ...patterns import all_parents
from ..making.copying import copy_files
from ..state.checkout import Checkout
from ..state.claims import Claim
from ..state.set_up_note import read_note
from ..state.snapshot import Snapshot


async def restore_committed_files(commands: Commands, after_set_up: Snapshot) -> bool:
    """Put back the files of the earlier work that the set-up has rewritten. Say if there were any.

    The earlier child worked after the same set-up, so its version of a file is the later one.
    """
    has_restored = False
    for state in after_set_up.states.values():
        checkout = state.checkout
        if checkout.earlier is None:
            continue
        git = checkout.git(commands)
        work = await find_differences(git, checkout.origin, checkout.base)
        rewritten = await find_differences(git, checkout.base, state.tree)
        paths = [path for path, entry in rewritten.items() if entry is not None and path in work]
        if paths:
            await checkout.restore(commands, paths)
            has_restored = True
    return has_restored


async def find_trees_without_work(commands: Commands, after_set_up: Snapshot) -> dict[str, str]:
    """Return each checkout's tree, by prefix, with the set-up's changes but with no agent's."""
    trees = after_set_up.trees
    for prefix, state in after_set_up.states.items():
        checkout = state.checkout
        if checkout.earlier is None:
            continue
        git = checkout.git(commands)
        work = await find_differences(git, checkout.origin, checkout.base)
        left_out = await read_note(git, checkout.earlier.commit, checkout.origin)
        left_out -= await _changed_by_user(commands, checkout)
        # The work in a submodule is judged file by file, in the submodule's own checkout.
        left_out |= {
            inner.removeprefix(prefix).rstrip("/")
            for inner, each in after_set_up.states.items()
            if inner.startswith(prefix) and each.checkout.earlier is not None
        }
        entries = {path: entry for path, entry in work.items() if path not in left_out}
        trees[prefix] = await checkout.with_entries(commands, state.tree, entries)
    return trees


async def restore_kept_files(commands: Commands, claim: Claim, kept: Path) -> None:
    """Copy the files that an earlier child left outside git into the worktree.

    A file that has been committed to the branch since stays as it is. May raise `OSError`.
    """
    if not await in_thread(kept.is_dir):
        return
    newer: set[str] = set()
    for checkout in claim.record.checkouts:
        newer.update(checkout.prefix + path for path in await _changed_by_user(commands, checkout))
    await copy_files(commands, kept.parent, claim.private, [kept.name])
    copy = claim.private / kept.name
    paths = _paths_to_move(copy, claim.folder, "", all_parents(newer))
    await in_thread(partial(move_files, paths, copy, claim.folder))


async def _changed_by_user(commands: Commands, checkout: Checkout) -> set[str]:
    """Return the paths that have changed on the branch since the earlier child ended."""
    if checkout.earlier is None:
        return set()
    git = checkout.repository.git(commands)
    return set(await find_differences(git, checkout.earlier.commit, checkout.base))


def _paths_to_move(
    source: Path, target: Path, prefix: str, skipped: Collection[str]
) -> Iterator[str]:
    """Yield the paths that merge `source` into `target`. No path leads through a link."""
    for name in os.listdir(source / prefix):
        path = prefix + name
        are_folders = is_real_folder(source / path) and is_real_folder(target / path)
        if are_folders and not os.path.lexists(source / path / ".git"):
            yield from _paths_to_move(source, target, f"{path}/", skipped)
        elif path not in skipped:
            yield path
