"""Making a commit of one row's work on top of another commit, with no index or file involved."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._util.text import one_line
from .._values.result import Result
from .._values.task_record import label_of
from .._workspace.commands import Commands
from .._workspace.worktrees import WorktreeError
from .._workspace.worktrees.checkout import Checkout
from .._workspace.worktrees.conflicts import find_added_markers
from .._workspace.worktrees.merge_notes import MergeNote, write_merge_message

OLDEST_GIT: Final = (2, 38)  # `git merge-tree --write-tree` came with this version.
_SUBJECT_CHARS: Final = 200
_NAMED_ROWS: Final = 10
_STAND_IN: Final = b"A stand-in, which gives a merge its base\n"


@attrs.frozen
class Entry:
    """One row in the queue.

    Attributes:
        place: The index of the row's result among all that the merge was given.
        tip: Where the row's branch is.
        base: The row's own work is what lies between this commit and `tip`.
        side: A commit with the files of `tip`, which descends from `base`.
        marked: The files to which the row's own work adds conflict markers.
        earlier_tips: By child's id, the tips of the branches that this work replaces.
    """

    place: int
    result: Result[Any]
    tip: str
    base: str
    side: str
    marked: Sequence[str]
    earlier_tips: Mapping[str, str]

    @property
    def label(self) -> str:
        task = self.result.task
        label = label_of(task.key, task.row_name, self.result.id)
        return one_line(label.replace("\0", " "), _SUBJECT_CHARS) or self.result.id

    @property
    def tips(self) -> dict[str, str]:
        return {**self.earlier_tips, self.result.id: self.tip}


class Combination(NamedTuple):
    """A row's work on top of a commit.

    Attributes:
        tree: The files, with markers where there are conflicts.
        conflicts: git's message on each conflict. Empty if there is no conflict.
        files: The files in conflict.
    """

    tree: str
    conflicts: Sequence[str]
    files: Sequence[str]


class Combiner:
    """Makes commits in the private objects of `checkout`, whose attributes guide the merges.

    Every method raises `WorktreeError`.
    """

    def __init__(self, commands: Commands, checkout: Checkout, notes: Sequence[MergeNote]) -> None:
        self.git = checkout.git(commands)
        self._checkout = checkout
        self._merged_tips = {note.tip for note in notes}
        self._tips_by_child = {note.child_id: note.tip for note in reversed(notes)}

    async def make_entry(
        self, place: int, result: Result[Any], tip: str, head: str, earlier_tips: Mapping[str, str]
    ) -> Entry | None:
        """Work out which of a branch's changes `head` lacks. Return None if it has them all."""
        assert result.changes is not None
        if tip in self._merged_tips:
            return None
        limits = ("--not", result.changes.base, head, "--")
        lines = (
            await self.git.line("rev-list", "--topo-order", "--boundary", tip, *limits)
        ).split()
        if not lines:
            return None
        # A branch that was merged and has grown since brings only what is new.
        base = next((commit for commit in lines if commit in self._merged_tips), None)
        side = tip
        if base is None:
            base = await self._find_rewritten_tip(result.id)
            if base is not None:
                side = await self._with_parent(tip, base)
        if base is None:
            base = await self._latest_of([line[1:] for line in lines if line.startswith("-")])
        if base is None:
            base = result.changes.base
            side = await self._with_parent(tip, base)
        marked = await find_added_markers(self.git, base, tip)
        return Entry(place, result, tip, base, side, marked, earlier_tips)

    async def has_commit(self, head: str, commit: str | None) -> bool:
        """Return whether `commit` is in the history of `head`, as after a merge by hand."""
        if commit is None or not await self._exists(commit):
            return False
        return not await self.git.line("rev-list", "-1", commit, "--not", head, "--")

    async def combine(self, entry: Entry, head: str) -> Combination:
        """Apply a row's work to `head`, as `git cherry-pick` would."""
        ours = head if head == entry.base else await self._with_parent(head, entry.base)
        command = ("merge-tree", "--write-tree", "-z", "--name-only", ours, entry.side)
        fields = iter(await self.git.records(*command, may_find_nothing=True))
        tree = next(fields, None)
        if tree is None:
            raise WorktreeError(f"git could not merge the commit {entry.tip}")
        files = [*iter(lambda: next(fields, ""), "")]
        conflicts = [
            message.replace(ours, "the other rows").replace(entry.side, "this row")
            for message in _read_conflicts(fields)
        ]
        return Combination(tree, conflicts or files, files)

    async def commit(self, entry: Entry, tree: str, head: str) -> str:
        return await self.git.commit(tree, [head], write_merge_message(entry.label, entry.tips))

    async def publish(self, commit: str) -> None:
        """Put a commit into the user's repository, where no ref names the commit yet."""
        checkout = self._checkout
        await checkout.repository.receive(self.git, [commit], Path(checkout.private))

    async def name_rows_that_changed(
        self, files: Collection[str], base: str, head: str
    ) -> tuple[str, ...]:
        """Return the subjects of the latest commits since `base` that changed any of the files."""
        if not files:
            return ()
        paths = [f":(top,literal){path}" for path in sorted(files)[:_NAMED_ROWS]]
        options = ("-z", "--no-show-signature", "--no-follow", "--format=%s", f"-{_NAMED_ROWS}")
        subjects = await self.git.records("log", *options, f"{base}..{head}", "--", *paths)
        return tuple(dict.fromkeys(reversed(subjects)))

    async def _find_rewritten_tip(self, child_id: str) -> str | None:
        """Return the tip at which a child's branch was merged, before the user amended that tip."""
        tip = self._tips_by_child.get(child_id)
        return tip if tip is not None and await self._exists(tip) else None

    async def _exists(self, commit: str) -> bool:
        return bool(await self._checkout.repository.existing_commits(self.git.commands, [commit]))

    async def _latest_of(self, commits: Sequence[str]) -> str | None:
        if len(commits) > 1:
            commits = os.fsdecode(
                await self.git.run("merge-base", "--independent", *commits)
            ).split()
        return next(iter(commits), None)

    async def _with_parent(self, commit: str, parent: str) -> str:
        """Return a commit with the files of `commit`. Before git 2.40, a merge takes no base."""
        return await self.git.commit(f"{commit}^{{tree}}", [parent], _STAND_IN)


def _read_conflicts(fields: Iterator[str]) -> Iterator[str]:
    """Yield the messages on conflicts. Each comes after a count of paths, the paths and a type."""
    for count in fields:
        if not count.isdecimal():  # git ends with advice after a conflict in a submodule.
            return
        *_, kind, message = [next(fields) for _ in range(int(count) + 2)]
        if kind.startswith("CONFLICT"):
            yield message.strip()
