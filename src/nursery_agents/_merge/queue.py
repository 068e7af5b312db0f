"""The queue of one repository: merging many rows, checking once, and bisecting on a failure."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._values.result import Result
from .._workspace.patterns import name_some
from .check import Check
from .combining import Combination, Combiner, Entry
from .outcome import LeftOut
from .sending_back import first_base_of
from .target import Target

Say: TypeAlias = Callable[[str], Awaitable[None]]


class _Step(NamedTuple):
    """A row in a stack, with its commit or else the reason why it has none."""

    entry: Entry
    commit: str | None
    conflict: LeftOut | None = None


class Rejection(NamedTuple):
    """A row that is left out, and why."""

    entry: Entry
    why: LeftOut


class MergeQueue:
    """Moves one branch from commit to commit, each of which has passed the check.

    Attributes:
        base_failure: Why the base fails the check. None once any commit has passed.
        included, rejected: The rows that have been through the queue, by their places.
    """

    def __init__(
        self, target: Target, combiner: Combiner, check: Check, start: str, say: Say
    ) -> None:
        self.base_failure: str | None = None
        self.included: dict[int, Entry] = {}
        self.rejected: dict[int, Rejection] = {}
        self._target = target
        self._combiner = combiner
        self._check = check
        self._say = say
        self._history: list[tuple[str, str]] = [("", start)]  # The label and commit of each row.

    @property
    def head(self) -> str:
        """The commit on which the next rows go."""
        return self._history[-1][1]

    async def check_base(self) -> None:
        await self._say(f"checking the base, {self.head[:12]}")
        self.base_failure = await self._check.run(self.head)
        if self.base_failure is None and self._target.tip is None:
            await self._target.move_to(self.head)

    async def add(self, entries: Iterable[Entry]) -> None:
        """Include or reject each row.

        The first stack has all rows. A stack is halved after a failure and doubled after a pass, so
        that even with many bad rows, each row is stacked only a few times on average.
        """
        pending = deque(entries)
        size = len(pending)
        while pending:
            steps = await self._stack([pending.popleft() for _ in range(min(size, len(pending)))])
            settled = await self._settle(steps)
            pending.extendleft(step.entry for step in reversed(steps[settled:]))
            size = 2 * size if settled == len(steps) else max(size // 2, settled)

    async def explain_conflict(self, entry: Entry, combined: Combination, head: str) -> LeftOut:
        others = await self._combiner.name_rows_that_changed(combined.files, entry.base, head)
        summary = f"it conflicts with {name_some(others)}" if others else "it conflicts"
        lines = [f"{summary}:", *(each.message for each in combined.conflicts)]
        changes = entry.result.changes
        was_resolved = changes is not None and changes.base != first_base_of(entry.result)
        if was_resolved and not await self._combiner.has_commit(head, entry.base):
            lines.append(
                "This work was made to fit other rows in an earlier merge. Only its changes since "
                f"{entry.base} are its own, and the rest of its side belongs to those rows."
            )
        return LeftOut(
            result=entry.result,
            reason="conflict",
            detail="\n".join(lines),
            files=tuple(combined.files),
            others=others,
        )

    def blame_base(self, result: Result[Any]) -> LeftOut:
        detail = f"the check fails before any row is merged:\n{self.base_failure}"
        return LeftOut(result=result, reason="base_failed", detail=detail)

    def reject(self, entry: Entry, why: LeftOut) -> None:
        self.rejected[entry.place] = Rejection(entry, why)

    async def _stack(self, entries: Sequence[Entry]) -> list[_Step]:
        steps = []
        head = self.head
        for entry in entries:
            if entry.marked:
                steps.append(_Step(entry, None, _explain_markers(entry)))
                continue
            combined = await self._combiner.combine(entry, head)
            if combined.conflicts:
                steps.append(_Step(entry, None, await self.explain_conflict(entry, combined, head)))
            else:
                head = await self._combiner.commit(entry, combined.tree, head)
                steps.append(_Step(entry, head))
        await self._combiner.publish(head)
        return steps

    async def _settle(self, steps: Sequence[_Step]) -> int:
        """Include the steps up to the first that fails, and reject that step. Return their count.

        A later step is left open, even a conflict, which may have been with the failing step.
        """
        stacked = [(index, step.commit) for index, step in enumerate(steps) if step.commit]
        failure = self.base_failure
        if stacked:
            await self._say(f"checking {len(stacked):,} row(s) together")
            failure = await self._check.run(stacked[-1][1])
        if failure is None:
            await self._accept(steps)
            return len(steps)
        if self.base_failure is not None:
            self._reject_for_base(steps, failure)
            return len(steps)
        settled = 0
        while len(stacked) > 1:  # The last commit in `stacked` has failed.
            middle = len(stacked) // 2
            await self._say(f"that failed; looking for the cause among {len(stacked):,} rows")
            index, commit = stacked[middle - 1]
            failure_of_half = await self._check.run(commit)
            if failure_of_half is None:
                await self._accept(steps[settled : index + 1])
                settled = index + 1
                stacked = stacked[middle:]
            else:
                failure = failure_of_half
                stacked = stacked[:middle]
        culprit = stacked[0][0]
        await self._accept(steps[settled:culprit])
        await self._reject_for_check(steps[culprit].entry, failure)
        return culprit + 1

    async def _accept(self, steps: Sequence[_Step]) -> None:
        """Take steps whose last commit has passed the check."""
        commits = [(step.entry.label, step.commit) for step in steps if step.commit]
        if commits:
            await self._target.move_to(commits[-1][1])
            self.base_failure = None
            self._history += commits
        for entry, _, conflict in steps:
            if conflict is None:
                self.rejected.pop(entry.place, None)
                self.included[entry.place] = entry
            else:
                self.reject(entry, conflict)

    def _reject_for_base(self, steps: Sequence[_Step], failure: str) -> None:
        """Reject all steps, since bisecting needs a commit that passes."""
        if failure != self.base_failure:
            self.base_failure = (
                f"{self.base_failure}\n\nIt also fails with all the rows that do not conflict:\n"
                f"{failure}"
            )
        for entry, _, _ in steps:
            self.reject(entry, self.blame_base(entry.result))

    async def _reject_for_check(self, entry: Entry, failure: str) -> None:
        await self._say(f"{entry.label} fails the check")
        partner = await self._find_partner(entry)
        others = () if partner is None else (partner,)
        summary = f"it fails the check together with {partner}" if others else "it fails the check"
        detail = f"{summary}:\n{failure}"
        why = LeftOut(result=entry.result, reason="check_failed", detail=detail, others=others)
        self.reject(entry, why)

    async def _find_partner(self, entry: Entry) -> str | None:
        """Name the row of this merge from which on `entry` fails, unless `entry` fails alone."""
        passes = -1
        fails = len(self._history) - 1
        while fails - passes > 1:
            middle = (passes + fails) // 2 if passes >= 0 else 0
            _, head = self._history[middle]
            combined = await self._combiner.combine(entry, head)
            if combined.conflicts:
                return None
            commit = await self._combiner.commit(entry, combined.tree, head)
            await self._combiner.publish(commit)
            if await self._check.run(commit) is None:
                passes = middle
            else:
                fails = middle
        return self._history[fails][0] or None


def _explain_markers(entry: Entry) -> LeftOut:
    detail = f"its own work has conflict markers in {name_some(entry.marked)}"
    return LeftOut(result=entry.result, reason="conflict", detail=detail, files=(*entry.marked,))
