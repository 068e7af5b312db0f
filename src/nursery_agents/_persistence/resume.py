"""Matching the tasks of a group or a map with the children that its batch has run before.

Each stored child is filed under several labels. A task's question is looked up under the most exact
label first, and then under labels that also find a task that has changed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

import attrs

from .._values.identity import Identity, digest
from .._values.lifecycle import FAILED_STATES, State
from ..store import ChildStatus, StoreError
from ..store._batch_rows import group_into_rows
from ..store._batches import BatchChild
from .fingerprints import CONTENTS, Question, digest_cells

Changed: TypeAlias = Literal["rerun", "keep"]
_Label: TypeAlias = tuple[str | None, ...]
_Lookup: TypeAlias = Callable[[Question], Iterator[_Label]]
_SCRIPTED: Final = "scripted"  # This is the name of `ScriptedRunner`.
_SCRIPTED_DIGEST: Final = digest(_SCRIPTED)


class Match(NamedTuple):
    """The stored child that an earlier run of the batch started for a task.

    Attributes:
        latest: The id of the child that a new child would replace. It is a later child than `child`
            if the task has changed since, and has now changed back.
        is_reused: The child's stored result stands for the task, which does not run.
        changes: The parts of the question that differ, as far as the store can tell.
        has_same_cells: The task has `changes`, although the child was made from the same cells of a
            task file. So the row is not what changed.
        unfinished: As in `Membership`.
    """

    child: BatchChild
    latest: str
    is_reused: bool
    changes: tuple[str, ...]
    has_same_cells: bool
    unfinished: tuple[str, ...]


class History:
    """The stored children of one batch, each of which can be matched with at most one task.

    A child from store schema 1 has no identity, and is known by its fingerprint or key alone.

    Args:
        is_workflow: Ordinary code has run the tasks, and has acted on each result. So equal tasks
            are paired strictly in order, and a task keeps its own result after a merge.

    Attributes:
        round: The `Identity.round` of the latest children.
        child_ids: The ids of the children that a task may match, with the best first.
        has_all_labels: Whether `add_other_labels` has been done. Until then, `claim` may block.
    """

    def __init__(
        self,
        children: Sequence[BatchChild],
        *,
        retry_failed: bool,
        changed: Changed,
        is_workflow: bool = False,
    ) -> None:
        self._rows = _rows_with_several_children(children)
        children = [
            child
            for child in children
            if child.can_stand_for_row and (child.identity is None or child.identity.is_reusable)
        ]
        if is_workflow:
            children = _without_resolutions(children)
        self._is_workflow = is_workflow
        self._got_past = _failures_got_past(children) if is_workflow and not retry_failed else set()
        identities = [child.identity for child in children if child.identity]
        self.round = max((identity.round for identity in identities), default=0.0)
        self._retry_failed = retry_failed
        self._keeps_changed = changed == "keep"
        used_names = (each.cell_names for each in reversed(identities) if each.cells)
        self._cell_names = list(dict.fromkeys(used_names))  # The latest names come first.
        self._claimed: set[str] = set()
        self._by_id = {child.status.id: child for child in children}
        self._by_label: dict[_Label, list[BatchChild]] = defaultdict(list)  # The best come last.
        # This maps the id of each child that was replaced to the id of its last replacement.
        self._latest: dict[str | None, str] = {}
        for status in (child.status for child in reversed(children) if child.status.replaces):
            self._latest.setdefault(status.replaces, self._latest.get(status.id, status.id))
        children = self._best_first(children)
        self.child_ids = [child.status.id for child in children]
        self.has_all_labels = not children
        for child in reversed(children):
            if child.identity is not None:
                self._by_label[_label_of_all(child.status.key, child.identity)].append(child)

    def add_other_labels(self) -> None:
        """File the unclaimed children under all labels but the most exact. This blocks.

        Most tasks of a list find their children by the most exact label, and need no other.
        """
        if self.has_all_labels:
            return
        for child_id in reversed(self.child_ids):
            if child_id not in self._claimed:
                child = self._by_id[child_id]
                for label in _other_labels(child, is_replaced=child_id in self._latest):
                    self._by_label[label].append(child)
        self.has_all_labels = True

    def claim(self, questions: Sequence[Question], *, is_step: bool = False) -> list[Match | None]:
        """Return the match of each question, or None where the batch has no such task.

        Args:
            is_step: The question comes from a group's `spawn` or `run`, and not from a map.

        Raises:
            StoreError: The child of some question is still at work.
        """
        found: list[Match | None] = [None] * len(questions)
        # Each lookup is tried for all questions before the next lookup, so that a task cannot take
        # the child of a similar task which matches that child more exactly.
        for lookup in (*_LOOKUPS_OF_THE_SAME, _by_fingerprint, self._by_row, _by_key):
            is_same = lookup in _LOOKUPS_OF_THE_SAME
            for index, question in enumerate(questions):
                if found[index] is None:
                    found[index] = self._match(question, lookup, is_same=is_same, is_step=is_step)
            if all(found):
                break
            self.add_other_labels()
        return found

    def go_back_to(self, reused: BatchChild) -> dict[str, Identity]:
        """Return the changed identities, by id, by which a reused child stands for its row."""
        changed = {}
        for child in self._rows.get(reused.status.id, ()):
            if child.identity is not None and reused.identity is not None:
                is_withdrawn = _were_asked_differently(child, reused)
                if is_withdrawn != child.identity.is_withdrawn:
                    identity = attrs.evolve(child.identity, is_withdrawn=is_withdrawn)
                    changed[child.status.id] = identity
        return changed

    def _match(
        self, question: Question, lookup: _Lookup, *, is_same: bool, is_step: bool
    ) -> Match | None:
        for label in lookup(question):
            candidates = self._by_label.get(label)
            while candidates:
                child = candidates.pop()
                if child.status.id in self._claimed:
                    continue
                stands_for_task = (is_same or self._keeps_changed) and _may_answer(child, question)
                # Any other child stays unclaimed, as it may belong to a later task of a lazy input.
                if stands_for_task:
                    require_ended(child.status)
                    self._claimed.add(child.status.id)
                elif not child.status.state.is_terminal:
                    continue
                is_final = child.has_result if question.is_put_off else self._is_finished(child)
                is_final |= is_step and child.status.id in self._got_past
                is_reused = stands_for_task and is_final
                changes = _changes(child, question, is_same=is_same)
                latest = self._latest.get(child.status.id, child.status.id)
                has_same_cells = bool(changes) and _has_same_cells(child.identity, question)
                unfinished = () if is_reused else self._unfinished(child, question)
                return Match(child, latest, is_reused, changes, has_same_cells, unfinished)
        return None

    def _unfinished(self, latest: BatchChild, question: Question) -> tuple[str, ...]:
        """Return the ids of `latest` and of the children before it that left the same work open."""
        found: dict[str, None] = {}
        child: BatchChild | None = latest
        while child is not None and child.status.id not in found and child.may_go_on:
            if not _is_same_work(child, question):
                break
            if State.STARTING in (each.state for each in child.status.transitions):
                found[child.status.id] = None
            child = self._by_id.get(child.status.replaces or "")
        return tuple(found)

    def _by_row(self, question: Question) -> Iterator[_Label]:
        if question.cell is not None:
            for names in self._cell_names:
                yield "row", *names, digest_cells(question.cell, names)
            # The row may have gone back to the cells that it once had.
            for names in self._cell_names[:1]:
                yield "replaced row", *names, digest_cells(question.cell, names)

    def _is_finished(self, child: BatchChild) -> bool:
        is_retried = self._retry_failed and child.status.state is not State.COMPLETED
        return child.has_result and child.is_verdict and not is_retried

    def _best_first(self, children: Sequence[BatchChild]) -> list[BatchChild]:
        """Return the children that still count, with the most useful results first.

        Children that are equally useful keep the order in which their tasks first ran.
        """
        positions: dict[str | None, int] = {}
        superseded = set()
        for index, child in enumerate(children):
            positions[child.status.id] = positions.get(child.status.replaces, index)
            old = self._by_id.get(child.status.replaces or "")
            if old is not None and not _answers_another_question(old, child):
                superseded.add(old.status.id)

        def rank(child: BatchChild) -> tuple[bool, bool, float, int]:
            status = child.status
            identity = child.identity or Identity(parts={}, metadata="")
            # Tasks with hidden state may differ after all, so only their order can pair them.
            ranks_by_outcome = not (identity.has_hidden_state or self._is_workflow)
            return (
                ranks_by_outcome and status.state is not State.COMPLETED,
                ranks_by_outcome and not self._is_finished(child),
                -identity.round,
                positions[status.id],
            )

        return sorted((each for each in children if each.status.id not in superseded), key=rank)


def _rows_with_several_children(children: Sequence[BatchChild]) -> dict[str, Sequence[BatchChild]]:
    """Return all children of each row that has several, by the id of each of them."""
    if not any(child.status.replaces for child in children):
        return {}
    rows = (row.children for row in group_into_rows(children, ()) if len(row.children) > 1)
    return {child.status.id: row for row in rows for child in row}


def _without_resolutions(children: Sequence[BatchChild]) -> list[BatchChild]:
    """Leave out the children that a merge has started, unless a later child replaces them."""
    kept = []
    replaced: set[str | None] = set()
    for child in reversed(children):
        if not child.is_resolution or child.status.id in replaced:
            kept.append(child)
            replaced.add(child.status.replaces)
    return kept[::-1]


def _failures_got_past(children: Sequence[BatchChild]) -> set[str]:
    """Return the ids of the failed children after whose end an equal task began and completed.

    A loop has then gone on to a later round. To run the failed round again could send the program
    down another path, on which it would pay again for all that it had finished.
    """
    found = set()
    last_success: dict[tuple[object, ...], float] = {}
    for child in reversed(children):
        status = child.status
        if child.identity is None or not child.has_result:
            continue
        label = (status.key, digest(child.identity.parts), child.identity.round)
        ended_at = status.transitions[-1].at
        if status.state is State.COMPLETED:
            last_success.setdefault(label, status.transitions[0].at)
        elif status.state in FAILED_STATES and ended_at <= last_success.get(label, 0):
            found.add(status.id)
    return found


def _may_answer(child: BatchChild, question: Question) -> bool:
    """Return False if a script has played the child, and the question is for a real runner."""
    if question.identity.parts.get("runner") == _SCRIPTED_DIGEST:
        return True
    if child.identity is None:
        return child.status.runtime != _SCRIPTED
    return child.identity.parts.get("runner") != _SCRIPTED_DIGEST


def _answers_another_question(old: BatchChild, new: BatchChild) -> bool:
    """Return whether `old` completed, and was asked something other than its replacement.

    Such a result is still good for a task that goes back to what `old` was asked.
    """
    return old.status.state is State.COMPLETED and _were_asked_differently(old, new)


def _were_asked_differently(one: BatchChild, other: BatchChild) -> bool:
    """Return whether the store shows that two children had different keys or questions."""
    if one.identity is None or other.identity is None:
        return False
    return (one.status.key, one.identity.parts) != (other.status.key, other.identity.parts)


def _label_of_all(key: str | None, identity: Identity) -> _Label:
    """Return the most exact label."""
    return "all", key, digest(identity.parts), identity.metadata


def _other_labels(child: BatchChild, *, is_replaced: bool) -> Iterator[_Label]:
    """Yield each label under which a stored child can be found, but the most exact."""
    key = child.status.key
    identity = child.identity
    if identity is None:
        yield "old fingerprint", key, child.status.fingerprint
        yield "old key", key
        return
    yield "question", key, digest(identity.parts)
    prefix = "replaced " if is_replaced else ""
    yield f"{prefix}row", *identity.cell_names, identity.cells
    yield f"{prefix}fingerprint", key, child.status.fingerprint
    if not is_replaced:
        yield "key", key


def _same_in_all(question: Question) -> Iterator[_Label]:
    yield _label_of_all(question.key, question.identity)


def _same_question(question: Question) -> Iterator[_Label]:
    yield "question", question.key, digest(question.identity.parts)


def _same_but_for_contents(question: Question) -> Iterator[_Label]:
    """Find a child whose bound containers were empty, and have since been filled by functions."""
    if CONTENTS in question.identity.parts:
        parts = {name: each for name, each in question.identity.parts.items() if name != CONTENTS}
        yield _label_of_all(question.key, attrs.evolve(question.identity, parts=parts))
        yield "question", question.key, digest(parts)


def _by_old_fingerprint(question: Question) -> Iterator[_Label]:
    yield "old fingerprint", question.key, question.fingerprint


def _by_old_key(question: Question) -> Iterator[_Label]:
    if question.key is not None:
        yield "old key", question.key


# A child that one of these lookups finds counts as having been asked the same question.
_LOOKUPS_OF_THE_SAME: Final = (
    _same_in_all,
    _same_question,
    _same_but_for_contents,
    _by_old_fingerprint,
    _by_old_key,
)


def _by_fingerprint(question: Question) -> Iterator[_Label]:
    yield "fingerprint", question.key, question.fingerprint
    yield "replaced fingerprint", question.key, question.fingerprint


def _by_key(question: Question) -> Iterator[_Label]:
    if question.key is not None:
        yield "key", question.key


def _changes(child: BatchChild, question: Question, *, is_same: bool) -> tuple[str, ...]:
    """Return the names of the parts in which a question differs from what a child was asked."""
    if child.identity is None:
        return () if child.status.fingerprint == question.fingerprint else ("task",)
    if is_same:
        return ()
    old = {**child.identity.parts, "key": child.status.key}
    new = {**question.identity.parts, "key": question.key}
    return tuple(name for name in {**old, **new} if old.get(name) != new.get(name))


def _is_same_work(child: BatchChild, question: Question) -> bool:
    """Return whether a child was asked the same, apart from the model and the check."""
    if child.identity is None:
        return False
    # A conversation remembers its model and thinking level, unless the task itself names others.
    may_differ = {"model_options", "verify", *{"model", "thinking"} & {*question.stated}}
    return may_differ.issuperset(_changes(child, question, is_same=False))


def _has_same_cells(identity: Identity | None, question: Question) -> bool:
    if identity is None or question.cell is None:
        return False
    return identity.cells == digest_cells(question.cell, identity.cell_names)


def require_ended(child: ChildStatus) -> None:
    """Raise `StoreError` if a child of the batch to resume is still at work."""
    if not child.state.is_terminal:
        raise StoreError(
            f"the batch {child.batch!r} is still running: process {child.supervisor_pid} has its "
            f"child {child.id}. Let that end, or stop it, before you resume"
        )
