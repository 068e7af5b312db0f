"""Asking git about the branches of a report's children, for their patches and their merges."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from ..._secrets.masker import Masker, masker_for
from ..._util.threads import in_thread
from ..._values.lifecycle import State
from ..._workspace.branches.diffs import Patch, find_span, read_patch
from ..._workspace.branches.states import (
    BranchState,
    StoredWork,
    examine_branches,
    group_by_repository,
)
from ..._workspace.commands import Commands, open_git_commands
from ..._workspace.git import WorktreeError
from ._child import ChildEntry

PATCH_BYTES: Final = 100_000
ALL_PATCHES_BYTES: Final = 5_000_000
# Each patch takes a git process, so many small patches are as slow as a few large ones.
MAX_PATCHES: Final = 500


@attrs.frozen(kw_only=True)
class WorkEntry:
    """What a report shows about the commits that one child made.

    Attributes:
        is_known: git could say whether the work is merged.
        merged_into: A branch of the user's that has the work.
        is_merged_by_us: `merge` has put the work there, and not the user with git.
        patch: The start of the patch, with secrets masked.
        is_cut: git has more of the patch than the report does.
        notes: Sentences about what is gone, has moved or could not be read.
    """

    is_known: bool = False
    merged_into: str | None = None
    is_merged_by_us: bool = False
    patch: str = ""
    is_cut: bool = False
    notes: tuple[str, ...] = ()


async def read_work(children: Sequence[ChildEntry]) -> dict[str, WorkEntry]:
    """Return an entry for each child that has committed work. With no such child, no git runs.

    A failure of git becomes a note in the entries that it concerns.
    """
    works = {child.id: child.work for child in children if child.work is not None}
    with_commits = [child for child in children if child.work and child.work.changes.commit]
    if not with_commits:
        return {}
    async with open_git_commands() as commands:
        states, problems = await _examine(commands, list(works.values()))
        patches = _PatchReader(commands)
        entries = {}
        for child in sorted(with_commits, key=partial(_rank_for_review, states)):
            work = works[child.id]
            state = states.get(child.id)
            if state is None:
                gone = f"The repository of {work.cwd} is gone, or git cannot open it."
                entries[child.id] = WorkEntry(notes=(problems.get(child.id, gone),))
            else:
                entries[child.id] = await patches.add_patch(_describe(work, state), work, state)
    masker = masker_for()
    return await in_thread(lambda: {id_: _masked(each, masker) for id_, each in entries.items()})


async def _examine(
    commands: Commands, works: Sequence[StoredWork]
) -> tuple[dict[str, BranchState], dict[str, str]]:
    """Return the states and the failures of git, by child's id. Repositories fail separately."""
    try:
        groups = await group_by_repository(commands, works)
    except (WorktreeError, OSError) as error:
        return {}, {work.child_id: _explain(error) for work in works}
    states: dict[str, BranchState] = {}
    problems: dict[str, str] = {}
    for repository, group in groups.items():
        # With one folder for the whole group, git is not asked about each folder again.
        at_top = [work._replace(cwd=Path(repository.top)) for work in group]
        try:
            states |= await examine_branches(commands, at_top)
        except (WorktreeError, OSError) as error:
            problems |= {work.child_id: _explain(error) for work in group}
    return states, problems


def _explain(error: Exception) -> str:
    return f"The work could not be read: {error}"


def _rank_for_review(states: Mapping[str, BranchState], child: ChildEntry) -> tuple[bool, ...]:
    """Put first the work that waits for a review, since the page may lack room for the rest."""
    is_merged = child.id in states and states[child.id].merged is not None
    return child.role != "task", is_merged, child.state is not State.COMPLETED


def _describe(work: StoredWork, state: BranchState) -> WorkEntry:
    branch = work.changes.branch
    notes: tuple[str, ...] = ()
    if find_span(work, state) is None:
        notes = (f"The branch {branch} is gone, and so are its commits.",)
    elif state.tip is None:
        notes = (f"The branch {branch} has been deleted.",)
    elif state.tip != work.changes.commit:
        notes = (f"The branch {branch} has moved since. This is the diff of {state.tip}.",)
    merged = state.merged
    return WorkEntry(
        is_known=True,
        merged_into=merged.branch if merged else None,
        is_merged_by_us=merged is not None and merged.commit is not None,
        notes=notes,
    )


class _PatchReader:
    """Reads patches until the page has no room for more."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._bytes_left = ALL_PATCHES_BYTES
        self._patches_left = MAX_PATCHES

    async def add_patch(self, entry: WorkEntry, work: StoredWork, state: BranchState) -> WorkEntry:
        if find_span(work, state) is None:
            return entry
        if self._bytes_left <= 0 or self._patches_left <= 0:
            return attrs.evolve(entry, is_cut=True)
        self._patches_left -= 1
        limit = min(PATCH_BYTES, self._bytes_left)
        try:
            patch = await read_patch(self._commands, work, state, limit) or Patch("", False)
        except WorktreeError as error:
            return attrs.evolve(entry, notes=(*entry.notes, _explain(error)))
        self._bytes_left -= limit if patch.is_cut else len(patch.text.encode())
        # A line that is cut might end in a piece of a secret that is too short to recognise.
        text = patch.text[: patch.text.rfind("\n") + 1] if patch.is_cut else patch.text
        return attrs.evolve(entry, patch=text, is_cut=patch.is_cut)


def _masked(entry: WorkEntry, masker: Masker) -> WorkEntry:
    notes = tuple(map(masker.excerpt, entry.notes))
    return attrs.evolve(entry, patch=masker.excerpt(entry.patch), notes=notes)
