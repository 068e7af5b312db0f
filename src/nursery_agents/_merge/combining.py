"""Making a commit of one row's work on top of another commit, with no index or file involved."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._util.text import one_line
from .._values.result import Result
from .._values.task_record import label_of
from .._workspace.branches.merge_notes import MergeNote, write_merge_message
from .._workspace.commands import Commands
from .._workspace.git import WorktreeError, find_differences, find_latest, has_more
from .._workspace.worktrees.state.checkout import Checkout
from .._workspace.worktrees.working.conflicts import find_added_markers, find_filtered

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
        history: The commits of the row's own work, latest first.
        earlier_tips: By child's id, the tips of the branches that this work replaces.
        goes_on_from: The tips of other results in the queue that are in `history`, latest first.
    """

    place: int
    result: Result[Any]
    tip: str
    base: str
    side: str
    marked: Sequence[str]
    history: Sequence[str]
    earlier_tips: Mapping[str, str]
    goes_on_from: Sequence[str] = ()

    @property
    def label(self) -> str:
        task = self.result.task
        label = label_of(task.key, task.row_name, self.result.id)
        return one_line(label.replace("\0", " "), _SUBJECT_CHARS) or self.result.id

    @property
    def tips(self) -> dict[str, str]:
        return {**self.earlier_tips, self.result.id: self.tip}


class Conflict(NamedTuple):
    """One conflict, as git names its kind and describes it."""

    kind: str
    paths: Sequence[str]
    message: str


class Combination(NamedTuple):
    """A row's work on top of a commit.

    Attributes:
        tree: The files, with markers where there are conflicts.
        conflicts: Empty if the work applies cleanly.
        files: The files in conflict.
        moved_aside: The names in `tree` that git has made up, as for a file in a folder's way.
    """

    tree: str
    conflicts: Sequence[Conflict]
    files: Sequence[str]
    moved_aside: Sequence[str] = ()


class Combiner:
    """Makes commits in the private objects of `checkout`, whose attributes guide the merges.

    Every method raises `WorktreeError`.
    """

    def __init__(self, commands: Commands, checkout: Checkout, notes: Sequence[MergeNote]) -> None:
        self.git = checkout.git(commands)
        self._checkout = checkout
        self._brought_along: dict[str, frozenset[str]] = {}  # For each new commit, see `combine`.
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
            boundary = [line[1:] for line in lines if line.startswith("-")]
            base = next(iter(await find_latest(self.git, boundary)), None)
        if base is None:
            base = result.changes.base
            side = await self._with_parent(tip, base)
        marked = await find_added_markers(self.git, base, tip)
        history = [line for line in lines if not line.startswith("-")]
        return Entry(place, result, tip, base, side, marked, history, earlier_tips)

    async def has_commit(self, head: str, commit: str | None) -> bool:
        """Return whether `commit` is in the history of `head`, as after a merge by hand."""
        if commit is None or not await self._exists(commit):
            return False
        return not await has_more(self.git, commit, [head])

    async def combine(self, entry: Entry, head: str) -> Combination:
        """Apply a row's work to `head`, as `git cherry-pick` would."""
        # Two results may go on from the same result, whose work only the first of them brings.
        brought = self._brought_along.get(head, frozenset())
        base = next((tip for tip in entry.goes_on_from if tip in brought), entry.base)
        ours = head if head == base else await self._with_parent(head, base)
        command = ("merge-tree", "--write-tree", "-z", "--name-only", ours, entry.side)
        fields = iter(await self.git.records(*command, may_find_nothing=True))
        tree = next(fields, None)
        if tree is None:
            raise WorktreeError(f"git could not merge the commit {entry.tip}")
        paths = [*iter(lambda: next(fields, ""), "")]
        conflicts = [*_read_conflicts(fields, {ours: "the other rows", entry.side: "this row"})]
        if paths and not conflicts:
            conflicts = [Conflict("CONFLICT", paths, ", ".join(paths))]
        moved_aside = [path for path in paths if path.endswith((f"~{ours}", f"~{entry.side}"))]
        files = (path.rpartition("~")[0] if path in moved_aside else path for path in paths)
        return Combination(tree, conflicts, [*dict.fromkeys(files)], moved_aside)

    async def keep_filtered_files_whole(self, combined: Combination, head: str) -> str:
        """Return the tree with `head`'s version of each filtered file in conflict.

        git would otherwise put markers into what the filter has stored, such as an LFS pointer.
        """
        filtered = await find_filtered(self.git, combined.files)
        of_head = await find_differences(self.git, head, combined.tree)
        entries = {path: of_head[path] for path in filtered if of_head.get(path)}
        return await self._checkout.with_entries(self.git.commands, combined.tree, entries)

    async def commit(self, entry: Entry, tree: str, head: str) -> str:
        commit = await self.git.commit(tree, [head], write_merge_message(entry.label, entry.tips))
        brought = self._brought_along.get(head, frozenset())
        self._brought_along[commit] = (
            brought.union(entry.goes_on_from) if entry.goes_on_from else brought
        )
        return commit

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

    async def _with_parent(self, commit: str, parent: str) -> str:
        """Return a commit with the files of `commit`. Before git 2.40, a merge takes no base."""
        return await self.git.commit(f"{commit}^{{tree}}", [parent], _STAND_IN)


def _read_conflicts(fields: Iterator[str], sides: Mapping[str, str]) -> Iterator[Conflict]:
    """Yield the conflicts among git's messages, with words in place of the commits in `sides`."""
    for count in fields:
        if not count.isdecimal():  # git ends with advice after a conflict in a submodule.
            return
        *paths, kind, message = [next(fields) for _ in range(int(count) + 2)]
        if kind.startswith("CONFLICT"):
            for commit, words in sides.items():
                message = message.replace(f" {commit}", f" {words}")
            yield Conflict(kind, paths, message.strip())
