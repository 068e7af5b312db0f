"""Closing a worktree: its work is saved, and only what is provably saved is removed."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import attrs
import trio

from ...._secrets.masker import Masker
from ...._util.threads import in_thread
from ...._values.reports import Reaped
from ...._values.result import Changes
from ...commands import Commands
from ...files import files_below, move_files, sync
from ...git import WorktreeError
from ...git.sandbox_notes import remove_sandbox_note
from ...patterns import is_below, name_some
from ..state import linked
from ..state.agents_git import explain_dependants
from ..state.claims import Claim, in_shielded_thread
from ..state.snapshot import Snapshot, take_snapshot
from ..state.untracked import Kind
from ..working.check_history import CheckHistory
from .conversions import find_lossy_files
from .editable import redirect_editable_installs
from .saving import Saver

PATIENCE: Final = 600.0  # The seconds allowed for making, saving or removing a worktree.
_NAMED_FILES: Final = 1000
_REMOVE: Final = 'rm -rf -- "$@" || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'


class Closed(NamedTuple):
    """How a worktree was closed. `is_saved` is False if the branch lacks some of the work."""

    changes: Changes | None
    is_saved: bool = True


async def close_worktree(
    commands: Commands, claim: Claim, history: CheckHistory, reaped: Reaped | None, masker: Masker
) -> Closed:
    """Save a worktree's work, and remove the worktree. After a kill, every step can be repeated.

    `reaped` is None if nobody saw the agent's end.
    """
    is_saved = True
    if claim.record.checkouts:
        checkout = Path(claim.top.repository.top)
        with suppress(OSError):  # The work must be saved all the same.
            await in_thread(partial(redirect_editable_installs, claim.folder, checkout))
    if claim.record.stage == "working":
        try:
            with trio.fail_after(PATIENCE):
                changes, is_saved = await _save(commands, claim, history, reaped, masker)
        except (WorktreeError, OSError, trio.TooSlowError) as error:
            changes = await in_thread(partial(_unsaved, claim, error))
            is_saved = False
        try:
            await in_thread(partial(claim.update, stage="saved", changes=changes))
        except OSError as error:  # A later run would take half a removal for the agent's work.
            why = f"the worktree could not be marked as saved: {error}"
            return Closed(_also_stays(claim, changes, why), is_saved)
    return Closed(await _remove(commands, claim), is_saved)


async def _save(
    commands: Commands, claim: Claim, history: CheckHistory, reaped: Reaped | None, masker: Masker
) -> tuple[Changes, bool]:
    """Save the work. Return the changes, and whether the branch has everything that it should."""
    if not await in_thread(claim.folder.is_dir):
        raise WorktreeError("the worktree has been deleted")
    if claim.record.is_linked:
        await linked.adopt(commands, claim)
    authorship = claim.record.authorship
    await in_thread(claim.bring_back_hidden)
    final = await take_snapshot(commands, claim)
    outside = final.left_out
    if reaped is None or reaped.leftovers:
        # A process that the agent left running may have made what seems to be the check's.
        for path in final.untracked.keys() - final.agents_own.keys():
            if final.untracked[path].signature != authorship.provided.get(path):
                outside[path] = Kind.IGNORED
    reasons_to_stay = await _find_reasons_to_stay(commands, claim, final, outside)
    if reaped is not None and reaped.survivors:
        reasons_to_stay.append("a process that outlasted SIGKILL may still write there")
    kept = [path for path, kind in outside.items() if kind is Kind.IGNORED]
    for state in final.states.values():
        kept += await find_lossy_files(commands, state)
    changes, is_whole = await _commit(commands, claim, final, history, reasons_to_stay, masker)
    if reasons_to_stay:
        keep = partial(_keep_folder, claim, changes, [*outside], kept, reasons_to_stay)
    else:
        keep = partial(_keep_files, claim, changes, kept)
    return await in_thread(keep), is_whole


async def _find_reasons_to_stay(
    commands: Commands, claim: Claim, final: Snapshot, outside: dict[str, Kind]
) -> list[str]:
    """Describe any work that neither a ref nor a moved file would keep if the folder went."""
    # `find` fails on a folder that cannot be read, while git only warns.
    search = ["find", ".", "-name", ".git", "-prune", "-print0"]
    confined = commands.within(claim.top.confinement)
    code, stdout, stderr = await confined.capture(search, claim.folder, {}, b"")
    if code:
        raise WorktreeError(f"not all of the worktree can be read: {stderr} (exit code {code})")
    found = {os.path.dirname(path)[2:] for path in os.fsdecode(stdout).split("\0")[:-1]}
    known = {*final.roots, *final.untracked}
    inner = {p for p in found if p and f"{p}/" not in final.states and not is_below(p, known)}
    inner |= {path for path, kind in outside.items() if kind is not Kind.IGNORED}
    reasons_to_stay = [f"it has repositories inside: {name_some(inner)}"] if inner else []

    def look_in_git_folders() -> None:
        is_one_removed = len(final.states) < len(claim.record.checkouts)
        for state in final.states.values():
            reasons_to_stay.extend(explain_dependants(state.git_folder))
            if is_one_removed and (state.git_folder / "modules").exists():
                reasons_to_stay.append("it has the repository of a submodule that was removed")

    await in_thread(look_in_git_folders)
    return reasons_to_stay


async def _commit(
    commands: Commands,
    claim: Claim,
    final: Snapshot,
    history: CheckHistory,
    reasons_to_stay: list[str],
    masker: Masker,
) -> tuple[Changes, bool]:
    """Commit each checkout, submodules first. Add to `reasons_to_stay` what was left out."""
    record = claim.record
    refs = []
    is_whole = True
    commits: dict[str, str] = {}  # By prefix, for the changed checkouts whose parent is to come.
    for prefix, state in reversed(final.states.items()):
        inner = [path for path in commits if path.startswith(prefix)]
        submodules = {path.removeprefix(prefix).rstrip("/"): commits.pop(path) for path in inner}
        saved = await Saver(commands, record, state, masker).save(history, submodules)
        names = saved.refs
        if saved.commit != state.checkout.base or state.checkout.earlier is not None:
            commits[prefix] = saved.commit
        if prefix and saved.commit != state.checkout.origin:
            names = [f"refs/heads/{record.branch}", *names]
        refs += [f"{prefix.rstrip('/')}:{name}" if prefix else name for name in names]
        reasons_to_stay += saved.reasons_to_stay
        if not saved.is_whole:
            is_whole = False
    top = claim.top
    changes = Changes(base=top.origin, refs=tuple(refs))
    commit = commits.get("", top.origin)
    if commit == top.origin:
        return changes, is_whole
    options = ("-r", "-M", "--shortstat", "--ignore-submodules=none")
    stat = await top.git(commands).line("diff-tree", *options, top.origin, commit, "--")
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
    claim: Claim, changes: Changes, outside: list[str], kept: list[str], reasons_to_stay: list[str]
) -> Changes:
    """Sync the work that git lacks, and return changes that name the whole worktree."""
    paths = [claim.folder / path for path in {*outside, *kept}]
    sync([file for path in paths for file in (path, *files_below(path))], claim.folder.parent)
    why = f"the worktree stays, as {'; and '.join(reasons_to_stay)}"
    names = tuple(sorted(kept)[:_NAMED_FILES])
    return attrs.evolve(changes, folder=str(claim.folder), error=why, kept=names)


def _keep_files(claim: Claim, changes: Changes, kept: list[str]) -> Changes:
    """Move the files that git lacks out of the worktree, and return changes that name them."""
    move_files(kept, claim.folder, claim.kept)
    files = files_below(claim.kept)  # A run that was killed may have moved some files already.
    if not files:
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
    return Changes(base=claim.top.origin, folder=folder, error=why)


def _also_stays(claim: Claim, changes: Changes, why: str) -> Changes:
    if changes.folder is not None:
        why = f"{changes.error} (in {changes.folder}), and {why}"
    return attrs.evolve(changes, folder=str(claim.folder), error=why)


async def _remove(commands: Commands, claim: Claim) -> Changes | None:
    """Remove everything that the claim's `changes` do not name."""
    record = claim.record
    changes = record.changes
    if record.stage == "saved" and changes is None:  # No record proves that the work is saved.
        return await linked.finish_removal(commands, claim) if record.is_linked else None
    stays = changes is not None and changes.folder == str(claim.folder)
    folders = [claim.private] if stays else [claim.folder, claim.private]
    try:
        with trio.fail_after(PATIENCE):
            await _remove_folders(commands, folders)
    except (WorktreeError, OSError, trio.TooSlowError) as error:
        if not stays:
            why = f"the worktree could not be removed: {str(error) or 'it took too long'}"
            base = record.checkouts[0].origin if record.checkouts else ""
            return _also_stays(claim, changes or Changes(base=base), why)
    with trio.move_on_after(PATIENCE):
        if not stays:
            await in_shielded_thread(partial(remove_sandbox_note, claim.folder))
        if record.is_linked and not stays:
            await linked.unregister(commands, claim)
        # A folder that stays borrows its base from the user's repository. With no branch to keep
        # the base from `git gc`, the pin must stay.
        if stays and changes is not None and not changes.commit:
            return changes
        for checkout in record.checkouts:
            with suppress(WorktreeError, OSError):
                await checkout.repository.unpin(commands, claim.folder.name)
    return changes


async def _remove_folders(commands: Commands, folders: list[Path]) -> None:
    """Remove the folders, including the read-only folders that tools such as Go leave."""
    argv = ["/bin/sh", "-c", _REMOVE, "sh", *map(str, folders)]
    code, output = await commands.run(argv, folders[0].parent, {})
    if code:
        raise WorktreeError(output.rpartition("\n")[2])
