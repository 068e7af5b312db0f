"""Working out which rows a resume would keep and which it would run, before anything is spent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Final

import attrs

from .._persistence.batch_run import Preview
from .._persistence.fingerprints import asked_by, asked_fields
from .._persistence.resume import Changed, History
from .._values.lifecycle import State
from .._values.task import Task, is_put_off
from ..store._batches import BatchChild
from ..store._reader import Reader

# This names what a user changes to change a task's field. Other fields have a flag of their name.
_FLAGS_BY_FIELD: Final = {
    "prompt": "the prompt's file or --prompt",
    "cwd": "the folder or --cwd",
    "model": "--model or the agent's default model",
    "model_options": "--base-url, --api, --context-window, --temperature or --max-output-tokens",
    "thinking": "--thinking or the agent's default for it",
    "agent": "--agent or the agent's file",
    "mcp": "a server in the file of --mcp",
    "skills": "--skill or a skill's file",
    "instruction_files": "--no-instruction-files",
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
    """Completed rows would be paid for again, and the user has not asked for that."""


@attrs.frozen
class ResumeForecast:
    """What a resume will do with the rows that already have a result.

    Attributes:
        finished: The index of each row whose stored result is kept.
        kept_changed: How many of the kept rows now ask something else.
        rerun_changed: How many rows had completed, and run again since they ask something else.
        unused: The ids of the batch's children that stand for none of the rows.
    """

    finished: frozenset[int] = frozenset()
    kept_changed: int = 0
    rerun_changed: int = 0
    unused: tuple[str, ...] = ()


def forecast_resume(
    reader: Reader,
    preview: Preview | None,
    tasks: Sequence[Task[Any]],
    *,
    retry_failed: bool,
    changed: Changed | None,
) -> ResumeForecast:
    """Match the tasks with the batch's stored children, as the resume will. This blocks.

    Raises:
        ChangedError: If a changed flag would have completed rows run again, and `changed` does
            not allow that.
    """
    if preview is None or not preview.snapshot.children:
        return ResumeForecast()
    children = preview.snapshot.children
    history = History(children, retry_failed=retry_failed, changed=changed or "rerun")
    found = history.claim(preview.questions.of_list(tasks))
    matches = {index: match for index, match in enumerate(found) if match is not None}
    rerun = [
        match
        for index, match in matches.items()
        if match.changes and not match.is_reused and _is_completed(match.child)
        if not is_put_off(tasks[index])
    ]
    by_flags = [match for match in rerun if match.has_same_cells]
    if changed is None and by_flags:
        raise ChangedError(
            f"{_name_flags(name for match in by_flags for name in match.changes)} has changed, "
            f"so {len(by_flags):,} completed row(s) would be paid for again. To do that, add "
            "--changed rerun. To keep their results and run only the rest, add --changed keep"
        )
    if changed != "rerun" and not matches:
        _require_no_unmatched_old_results(reader, children, tasks)
    finished = {index: match for index, match in matches.items() if match.is_reused}
    kept_changed = [match for match in finished.values() if match.changes]
    used = {each.child.status.id if each.is_reused else each.latest for each in matches.values()}
    standing = (child.status.id for child in children if child.can_stand_for_row)
    unused = tuple(child_id for child_id in standing if child_id not in used)
    return ResumeForecast(frozenset(finished), len(kept_changed), len(rerun), unused)


def _is_completed(child: BatchChild) -> bool:
    return child.has_result and child.status.state is State.COMPLETED


def _require_no_unmatched_old_results(
    reader: Reader, children: Sequence[BatchChild], tasks: Sequence[Task[Any]]
) -> None:
    """Raise `ChangedError` if a batch that matches no task has completed children of schema 1.

    Store schema 1 does not say which row a child is from, so such a result cannot be kept for a
    task that has changed.
    """
    unmatched = [child for child in children if _is_completed(child) and not child.identity]
    if not unmatched:
        return
    names: list[str] = []
    record = reader.task(unmatched[0].status.id)
    if record is not None:
        index = record.metadata.get("index", 0)
        then = asked_fields(record, None)
        now = asked_by(tasks[index if index in range(len(tasks)) else 0])
        names = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    raise ChangedError(
        f"{_name_flags(names) or 'every row'} has changed, so {len(unmatched):,} completed row(s) "
        "would be paid for again. To do that, add --changed rerun. To keep their results, give "
        "the flags and rows with which the batch began"
    )


def _name_flags(fields: Iterable[str]) -> str:
    """Name the flags behind some changed fields, with the commonest first."""
    names = [name for name, _ in Counter(fields).most_common()]
    if "harness" in names:  # Another harness brings other defaults, which are no news.
        return "--harness"
    return ", and ".join(_FLAGS_BY_FIELD.get(name, f"--{name.replace('_', '-')}") for name in names)
