"""The end of a worktree: its work is saved, and only what is provably saved is removed."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import attrs
import trio

from ..._secrets.masker import Masker
from ..._util.scopes import in_thread
from ..._values.reports import Reaped
from ..._values.result import Changes
from ..commands import Commands
from . import linked
from .agents_git import find_dependants
from .claims import Claim
from .conversions import find_lossy_files
from .editable import redirect_editable_installs
from .files import files_below, move_files, sync
from .git import WorktreeError
from .patterns import is_below, name_some
from .saving import Saver, Versions
from .snapshot import Snapshot, take_snapshot
from .untracked import Kind
from .worktree import bring_back_hidden

PATIENCE: Final = 600.0  # For making a worktree, saving it, or removing it.
_NAMED_FILES: Final = 1000
_REMOVE: Final = 'rm -rf -- "$@" || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'


class Ending(NamedTuple):
    """`is_saved` is False if the branch lacks work that should be on it."""

    changes: Changes | None
    is_saved: bool = True


async def close_worktree(
    commands: Commands, claim: Claim, versions: Versions, reaped: Reaped | None, masker: Masker
) -> Ending:
    """Every step may be repeated after a kill. `reaped` is None if nobody saw the agent's end."""
    is_saved = True
    if claim.record.checkouts:
        checkout = Path(claim.record.checkouts[0].repository.top)
        with suppress(OSError):  # The work must be saved all the same.
            await in_thread(partial(redirect_editable_installs, claim.folder, checkout))
    if claim.record.stage == "working":
        try:
            with trio.fail_after(PATIENCE):
                changes, is_saved = await _save(commands, claim, versions, reaped, masker)
        except (WorktreeError, OSError, trio.TooSlowError) as error:
            changes, is_saved = await in_thread(partial(_unsaved, claim, error)), False
        try:
            await in_thread(partial(claim.update, stage="saved", changes=changes))
        except OSError as error:  # A later run would take half a removal for the agent's work.
            why = f"the worktree could not be marked as saved: {error}"
            return Ending(_also_stays(claim, changes, why), is_saved)
    return Ending(await _remove(commands, claim), is_saved)


async def _save(
    commands: Commands, claim: Claim, versions: Versions, reaped: Reaped | None, masker: Masker
) -> tuple[Changes, bool]:
    """Return the changes, and whether the branch has all that should be on it."""
    if not await in_thread(claim.folder.is_dir):
        raise WorktreeError("the worktree has been deleted")
    if claim.record.is_linked:
        await linked.adopt(commands, claim)
    authorship = claim.record.authorship
    await in_thread(partial(bring_back_hidden, claim))
    final = await take_snapshot(commands, claim)
    outside = final.left_out
    if reaped is None or reaped.leftovers:
        # A process that the agent left running may have made what seems to be the check's.
        for path in final.untracked.keys() - final.agents_own.keys():
            if final.untracked[path].signature != authorship.provided.get(path):
                outside[path] = Kind.IGNORED
    doubts = await _find_doubts(commands, claim, final, outside)
    if reaped is not None and reaped.survivors:
        doubts.append("a process that outlasted SIGKILL may still write there")
    kept = [path for path, kind in outside.items() if kind is Kind.IGNORED]
    for state in final.states.values():
        kept += await find_lossy_files(commands, state)
    changes, is_whole = await _commit(commands, claim, final, versions, doubts, masker)
    if doubts:
        keep = partial(_keep_folder, claim, changes, [*outside], kept, doubts)
    else:
        keep = partial(_keep_files, claim, changes, kept)
    return await in_thread(keep), is_whole


async def _find_doubts(
    commands: Commands, claim: Claim, final: Snapshot, outside: dict[str, Kind]
) -> list[str]:
    """Say what work there may be that neither a ref nor a moved file would keep."""
    # This fails on a folder that cannot be read, of which git only warns.
    search = ["find", ".", "-name", ".git", "-prune", "-print0"]
    code, stdout, stderr = await commands.capture(search, claim.folder, {}, b"")
    if code:
        raise WorktreeError(f"not all of the worktree can be read: {stderr} (exit code {code})")
    found = {os.path.dirname(path)[2:] for path in os.fsdecode(stdout).split("\0")[:-1]}
    known = {*final.roots, *final.untracked}
    inner = {p for p in found if p and f"{p}/" not in final.states and not is_below(p, known)}
    inner |= {path for path, kind in outside.items() if kind is not Kind.IGNORED}
    doubts = [f"it has repositories inside: {name_some(inner)}"] if inner else []

    def look_in_git_folders() -> None:
        is_one_removed = len(final.states) < len(claim.record.checkouts)
        for state in final.states.values():
            doubts.extend(find_dependants(state.git_folder))
            if is_one_removed and (state.git_folder / "modules").exists():
                doubts.append("it has the repository of a submodule that was removed")

    await in_thread(look_in_git_folders)
    return doubts


async def _commit(
    commands: Commands,
    claim: Claim,
    final: Snapshot,
    versions: Versions,
    doubts: list[str],
    masker: Masker,
) -> tuple[Changes, bool]:
    record, refs, is_whole = claim.record, [], True
    commits: dict[str, str] = {}  # Of the checkouts that have changed and await their parent.
    for prefix, state in reversed(final.states.items()):
        inner = [path for path in commits if path.startswith(prefix)]
        submodules = {path.removeprefix(prefix).rstrip("/"): commits.pop(path) for path in inner}
        saved = await Saver(commands, record, state, masker).save(versions, submodules)
        names = saved.refs
        if saved.commit != state.checkout.base:
            commits[prefix] = saved.commit
            names = [f"refs/heads/{record.branch}", *names] if prefix else names
        refs += [f"{prefix.rstrip('/')}:{name}" if prefix else name for name in names]
        doubts += saved.doubts
        is_whole &= saved.is_whole
    top = record.checkouts[0]
    changes = Changes(base=top.base, refs=tuple(refs))
    if (commit := commits.get("")) is None:
        return changes, is_whole
    options = ("-r", "-M", "--shortstat", "--ignore-submodules=none")
    stat = await top.git(commands).line("diff-tree", *options, top.base, commit, "--")
    counts = {word: int(count) for count, word in re.findall(r"(\d+) (file|ins|del)", stat)}
    changes = attrs.evolve(
        changes,
        branch=record.branch,
        commit=commit,
        files=counts.get("file", 0),
        insertions=counts.get("ins", 0),
        deletions=counts.get("del", 0),
    )
    return changes, is_whole


def _keep_folder(
    claim: Claim, changes: Changes, outside: list[str], kept: list[str], doubts: list[str]
) -> Changes:
    paths = [claim.folder / path for path in {*outside, *kept}]
    sync([file for path in paths for file in (path, *files_below(path))], claim.folder.parent)
    why = f"the worktree stays, as {'; and '.join(doubts)}"
    names = tuple(sorted(kept)[:_NAMED_FILES])
    return attrs.evolve(changes, folder=str(claim.folder), error=why, kept=names)


def _keep_files(claim: Claim, changes: Changes, kept: list[str]) -> Changes:
    move_files(kept, claim.folder, claim.kept)
    if not (files := files_below(claim.kept)):  # A run that was killed may have moved some.
        return changes
    sync(files, claim.folder.parent)
    names = [file.relative_to(claim.kept).as_posix() for file in files]
    why = f"these files are kept outside git, which ignores or alters them: {name_some(names)}"
    return attrs.evolve(changes, folder=str(claim.kept), error=why, kept=(*names[:_NAMED_FILES],))


def _unsaved(claim: Claim, error: Exception) -> Changes:
    why = str(error) or f"git took over {PATIENCE:g} s"
    if claim.kept.exists():
        why = f"some of its files are in {claim.kept}, and {why}"
    folder = next((str(each) for each in (claim.folder, claim.kept) if each.exists()), None)
    return Changes(base=claim.record.checkouts[0].base, folder=folder, error=why)


def _also_stays(claim: Claim, changes: Changes, why: str) -> Changes:
    if changes.folder is not None:
        why = f"{changes.error} (in {changes.folder}), and {why}"
    return attrs.evolve(changes, folder=str(claim.folder), error=why)


async def _remove(commands: Commands, claim: Claim) -> Changes | None:
    """Remove all that the claim's `changes` do not name."""
    record, changes = claim.record, claim.record.changes
    if record.stage == "saved" and changes is None:  # There is no note, and so no proof.
        return await linked.finish_removal(commands, claim) if record.is_linked else None
    stays = changes is not None and changes.folder == str(claim.folder)
    folders = [claim.private] if stays else [claim.folder, claim.private]
    try:
        with trio.fail_after(PATIENCE):
            await _remove_folders(commands, folders)
    except (WorktreeError, OSError, trio.TooSlowError) as error:
        if not stays:
            why = f"the worktree could not be removed: {str(error) or 'it took too long'}"
            base = record.checkouts[0].base if record.checkouts else ""
            return _also_stays(claim, changes or Changes(base=base), why)
    with trio.move_on_after(PATIENCE):
        if record.is_linked and not stays:
            await linked.unregister(commands, claim)
        # A folder that stays borrows its base from the user's repository.
        for checkout in () if stays and changes and not changes.commit else record.checkouts:
            with suppress(WorktreeError, OSError):
                await checkout.repository.unpin(commands, claim.folder.name)
    return changes


async def _remove_folders(commands: Commands, folders: list[Path]) -> None:
    """Tools such as Go leave folders that are read-only."""
    argv = ["/bin/sh", "-c", _REMOVE, "sh", *map(str, folders)]
    code, output = await commands.run(argv, folders[0].parent, {})
    if code:
        raise WorktreeError(output.rpartition("\n")[2])
