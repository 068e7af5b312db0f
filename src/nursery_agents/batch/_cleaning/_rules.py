"""Deciding which of a row's refs and conversations go, and why the others stay."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ..._values.lifecycle import State
from ..._workspace.branches.our_refs import short_name
from ..._workspace.git import Repository
from ..._workspace.worktrees.state.claims import KEPT_SUFFIX
from ...store._batch_rows import BatchRow
from ...store._batches import BatchChild
from .._work import is_work_branch
from ._facts import Facts, StoredBatch
from ._names import Named


class Item(NamedTuple):
    """A ref or a folder of a child's, and its fate.

    Attributes:
        label: The name of the row.
        name: A ref's whole name, or a folder's path.
        tip: None for a folder.
        is_named: The user has asked for the ref's deletion.
    """

    label: str
    child_id: str
    repository: Repository | None
    name: str
    tip: str | None
    goes: bool
    reason: str
    is_named: bool = False


class RowRules:
    """The decisions about one row."""

    def __init__(self, row: BatchRow, batch: StoredBatch, facts: Facts, named: Named) -> None:
        self._row = row
        self._batch = batch
        self._facts = facts
        self._named = named
        self._is_live = row.live is not None
        self._current = row.current.status
        ids = [child.status.id for child in row.children]
        self._earlier = set(ids[: ids.index(self._current.id)])
        found = facts.found.get(self._current.id)
        self._is_merged = found is not None and found.state.merged is not None
        # The branch that has the row's work is called the current branch.
        self._current_ref = f"refs/heads/{found.branch}" if found and found.branch else None

    @cached_property
    def items(self) -> list[Item]:
        return [item for child in self._row.children for item in self._items_of(child)]

    def spent_conversations(self) -> Iterator[str]:
        """Yield the id of each child whose conversation nobody needs once the refs have gone."""
        if self._is_live:
            return
        branches = [item for item in self.items if is_work_branch(item.name)]
        with_branch = {item.child_id for item in branches if not item.goes}
        discarded = {item.child_id for item in branches if item.goes and item.is_named}
        bereft = {item.child_id for item in branches if item.goes}
        for child in self._row.children:
            child_id = child.status.id
            if child_id in with_branch or child_id not in self._facts.found:
                continue
            # A resume that has no conversation starts afresh, as it should after discarded work.
            is_for_resume = self._row.current.may_go_on and child.may_go_on
            is_spent = not is_for_resume and (child_id in bereft or self._is_done_with(child))
            if is_spent or child_id in discarded:
                yield child_id

    def _is_done_with(self, child: BatchChild) -> bool:
        """Whether nothing will go on from a child that has had no branch to delete."""
        child_id = child.status.id
        has_completed = self._current.state is State.COMPLETED
        if self._facts.found[child_id].state.merged is not None:
            return True
        if child_id == self._current.id:
            changes = self._batch.works[child_id].changes
            has_changes = changes is None or changes.commit or changes.refs or changes.folder
            return has_completed and not has_changes
        return has_completed and (child_id in self._earlier or self._is_merged)

    def _items_of(self, child: BatchChild) -> Iterator[Item]:
        child_id = child.status.id
        label = self._row.label
        found = self._facts.found.get(child_id)
        if found is None:
            for changes in self._batch.works[child_id].attempts:
                why = f"no repository is at {child.status.cwd}"
                for name in filter(None, [changes.branch, changes.folder]):
                    yield Item(label, child_id, None, name, None, False, why)
            return
        repository = found.state.repository
        for ref, tip in {**found.refs, **self._facts.other_refs[child_id]}.items():
            is_ours = ref in found.refs or ref in self._batch.subagents_refs
            is_named = is_ours and self._named.has(child_id, ref)
            if is_ours:
                goes, why = self._judge(child, ref, tip, is_named=is_named)
            elif ":" in ref:
                goes, why = False, "work in a submodule, which a merged commit may need"
            else:
                goes, why = False, "made by the agent, and yours to delete with git"
            yield Item(label, child_id, repository, ref, tip, goes, why, is_named)
        for folder in found.folders:
            why = "a folder with work that git lacks, and yours to remove"
            why = "the row is running" if self._is_live else why
            yield Item(label, child_id, repository, folder, None, False, why)

    def _judge(self, child: BatchChild, ref: str, tip: str, *, is_named: bool) -> tuple[bool, str]:
        """Return whether a ref that is named after a child goes, and why."""
        found = self._facts.found[child.status.id]
        facts = self._facts.repositories[found.state.repository]
        if self._is_live:
            return False, "the row is running"
        if short_name(ref) in facts.checked_out:
            return False, f"checked out in {facts.checked_out[short_name(ref)]}"
        has_worktree = any(not folder.endswith(KEPT_SUFFIX) for folder in found.folders)
        if has_worktree and child.status.context == "continued" and not is_named:
            # Only the branch keeps the earlier work, which that worktree borrows, from `git gc`.
            return False, "its kept worktree needs it"
        is_branch = ref in found.refs and is_work_branch(ref)
        if is_branch and tip in facts.merged:
            return True, f"merged into {facts.merged[tip].branch}"
        if is_named:
            return True, "not merged, but named"
        if not is_branch:
            return False, "not merged, and beside the row's branch"
        is_replaced = ref != self._current_ref and not self._row.is_dropped
        # The user's own commits must not go with the row's branch if that is superseded in turn.
        is_dispensable = ref in facts.unmoved or self._is_merged
        if is_replaced and is_dispensable and tip in self._current_history:
            return True, "superseded, and part of the row's branch"
        if is_replaced and (self._is_outdone(child) or tip in self._current_history):
            if ref in facts.unmoved:
                return True, "superseded"
            return False, "superseded, but may have commits of yours"
        attempts = self._batch.works[child.status.id].attempts
        saved = next((each.commit for each in attempts if each.branch == short_name(ref)), None)
        if saved in facts.merged:
            return False, "has moved since it was merged"
        if self._row.is_dropped:
            return False, "not merged, and the input no longer has the row"
        return False, f"not merged ({child.status.state})"

    def _is_outdone(self, child: BatchChild) -> bool:
        """Whether better work has taken the place of a branch other than the current branch."""
        is_earlier = child.status.id in self._earlier or child.status.id == self._current.id
        if is_earlier and self._current.state is State.COMPLETED and self._has_current_work:
            return True
        return child.is_resolution and child.status.state is not State.COMPLETED and self._is_merged

    @property
    def _has_current_work(self) -> bool:
        changes = self._batch.works[self._current.id].changes
        return self._is_merged or (changes is not None and changes.commit in self._current_history)

    @cached_property
    def _current_history(self) -> set[str]:
        """The commits of the current branch since its base. Empty if that work is to be lost."""
        ref = self._current_ref
        if ref is None or (self._named.has(self._current.id, ref) and not self._is_merged):
            return set()
        found = self._facts.found[self._current.id]
        parents = self._facts.repositories[found.state.repository].parents
        bases = {changes.base for changes in self._batch.works[self._current.id].attempts}
        history = set()
        pending = [found.refs[ref]]
        while pending:
            commit = pending.pop()
            if commit not in history and commit not in bases:
                history.add(commit)
                pending += parents.get(commit, ())
        return history
