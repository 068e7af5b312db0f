"""What a resume would keep and what it would run again, worked out before anything is spent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Final

import attrs

from .._persistence.fingerprints import Questions, asked_by, asked_fields
from .._persistence.resume import Changed, History, Match
from .._values.lifecycle import State
from .._values.task import Task
from ..runners import ChildRunner
from ..store._batches import BatchChild
from ..store._reader import Reader

_CAUSES: Final = {
    "cwd": "the folder or --cwd",
    "model": "--model or Pi's default model",
    "thinking": "--thinking or Pi's default for it",
    "agent": "--agent or the agent's file",
    "images": "--image or an image's file",
    "output_schema": "--schema",
    "worktree_base": "--worktree or --base",
    "worktree_setup": "--setup",
    "worktree_copy": "--copy",
    "worktree_require_changes": "--require-changes",
    "worktree_allow_paths": "--allow-path",
    "env": "--env or --unset-env",
    "arguments": "--approve or --no-extensions",
    "runner": "the runner",
}


class ChangedError(ValueError):
    """Only the user can say whether completed rows are to be paid for again."""


@attrs.frozen
class Outlook:
    """Rows are known by their index.

    Attributes:
        finished: The rows whose stored result is kept.
        kept_changed: How many of those now ask something else.
        rerun_changed: How many rows had completed, and run again since they ask something else.
    """

    finished: frozenset[int] = frozenset()
    kept_changed: int = 0
    rerun_changed: int = 0


def look_ahead(
    reader: Reader,
    children: Sequence[BatchChild],
    tasks: Sequence[Task[Any]],
    runner: ChildRunner,
    *,
    retry_failed: bool,
    changed: Changed | None,
) -> Outlook:
    """This blocks. Raises `ChangedError`."""
    if not children:
        return Outlook()
    history = History(children, retry_failed=retry_failed, changed=changed or "rerun")
    found = history.claim([*map(Questions(runner).of, tasks)])
    matches = {index: match for index, match in enumerate(found) if match is not None}
    rerun = [m for m in matches.values() if m.changes and not m.is_reused and _is_paid(m.child)]
    if changed is None and (by_flags := [match for match in rerun if match.has_same_cells]):
        raise ChangedError(
            f"{_name_causes(name for match in by_flags for name in match.changes)} has changed, "
            f"so {len(by_flags):,} completed row(s) would be paid for again. To do that, add "
            "--changed rerun. To keep their results and run only the rest, add --changed keep"
        )
    if changed != "rerun" and not matches:
        _require_nothing_stranded(reader, children, tasks)
    finished = {index: match for index, match in matches.items() if match.is_reused}
    return Outlook(frozenset(finished), _count_changed(finished.values()), len(rerun))


def _is_paid(child: BatchChild) -> bool:
    return child.has_result and child.status.state is State.COMPLETED


def _count_changed(matches: Iterable[Match]) -> int:
    return sum(bool(match.changes) for match in matches)


def _require_nothing_stranded(
    reader: Reader, children: Sequence[BatchChild], tasks: Sequence[Task[Any]]
) -> None:
    """Store schema 1 does not say which row a child is from, so its results cannot be kept."""
    if not (stranded := [child for child in children if _is_paid(child) and not child.identity]):
        return
    names: list[str] = []
    if (record := reader.task(stranded[0].status.id)) is not None:
        index = record.metadata.get("index", 0)
        then = asked_fields(record, None)
        now = asked_by(tasks[index if index in range(len(tasks)) else 0])
        names = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    raise ChangedError(
        f"{_name_causes(names) or 'every row'} has changed, so {len(stranded):,} completed row(s) "
        "would be paid for again. To do that, add --changed rerun. To keep their results, give "
        "the flags and rows with which the batch began"
    )


def _name_causes(parts: Iterable[str]) -> str:
    names = [name for name, _ in Counter(parts).most_common()]
    return ", and ".join(_CAUSES.get(name, f"--{name.replace('_', '-')}") for name in names)
