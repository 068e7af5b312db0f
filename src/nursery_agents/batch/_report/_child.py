"""Reading one child for a report, which keeps far less than the child's log and result."""

import json
import shlex
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

import attrs

from ..._values.harness import is_pi
from ..._values.lifecycle import State, StopReason
from ..._values.result import Attempt, Changes, Result
from ..._values.sandbox import describe_sandbox
from ..._values.usage import NO_USAGE, difference
from ..._workspace.branches.states import StoredWork
from ...store import ChildStatus, StoreError
from ...store._reader import Reader
from .._error_line import find_error_line
from ._excerpts import ShownResult, ShownTask, read_events, read_result
from ._log import Payment, Phase, Step, cost_of, find_payments, find_steps, since
from ._selection import Role, Standing

TEXT_CHARS: Final = 20_000
_STDERR_CHARS: Final = 2000

_T = TypeVar("_T")


class Clipped(NamedTuple):
    """The start of a text, and the number of characters that were left out."""

    text: str
    omitted: int


@attrs.define(kw_only=True)
class AttemptEntry:
    """What a report shows about one attempt of a child."""

    reason: StopReason
    error: Clipped
    model: str | None
    cost: float
    start: float
    end: float
    changes: dict[str, str]


@attrs.define(kw_only=True)
class ChildEntry:
    """What a report shows about one child.

    Attributes:
        label: The key or, for a row that has no key, the row's name.
        role, row, sent_back_by: As in `Standing`.
        outcome: The child's terminal state, or "live".
        error_line: The line of the error that says what went wrong.
        check: The task's check as a shell command, if the store has the whole of such a command.
        doing: The status of a live child.
        cost, tokens, turns: The child's own usage, without that of its subagents.
        facts, changes: Texts to show, by label.
        gaps: Sentences that tell the reader what the store could not say.
    """

    id: str
    label: str | None
    batch: str | None
    harness: str
    parent: str | None
    role: Role
    row: str | None
    sent_back_by: str | None
    state: State
    outcome: str
    reason: str | None
    prompt: Clipped
    answer: Clipped
    is_json: bool
    error: Clipped
    error_line: str
    stderr: str
    doing: str
    cost: float
    tokens: int
    turns: int
    phases: list[Phase]
    steps: list[Step]
    payments: list[Payment]
    attempts: list[AttemptEntry]
    changes: dict[str, str]
    facts: dict[str, str]
    gaps: list[str]
    work: StoredWork | None
    check: str | None


def read_child(
    reader: Reader, status: ChildStatus, standing: Standing, origin: float, now: float
) -> ChildEntry:
    """Read a child's entry from the store. The entry's times are seconds since `origin`."""
    gaps: list[str] = []

    def read(what: str, query: Callable[..., _T], *arguments: object) -> _T | None:
        try:
            return query(*arguments)
        except StoreError:  # One bad record must not prevent the report on all the other children.
            gaps.append(f"This version cannot read its {what}.")
            return None

    result = read("result", read_result, reader, status)
    task = result.task if result else read("task", reader.task, status.id)
    log = read("log", read_events, reader, status) or []
    has_ended = status.state.is_terminal
    if has_ended and result is None and status.state is not State.ORPHANED:
        gaps.append("Without its result, only the start of its answer or error is known.")
    answer, error = _answer_and_error(status, result)
    is_json = task is not None and task.output_schema is not None
    own_usage = status.usage
    if status.subagent_usage != NO_USAGE:
        own_usage = difference(own_usage, status.subagent_usage)
    cost = max(cost_of(own_usage), 0)
    phases = _phases(status, origin, now)
    return ChildEntry(
        id=status.id,
        label=status.key or status.row_name,
        batch=status.batch,
        harness=status.harness,
        parent=status.parent,
        role=standing.role,
        row=standing.row,
        sent_back_by=standing.sent_back_by,
        state=status.state,
        outcome=status.state if has_ended else "live",
        reason=_reason(status, result),
        prompt=_clip(task.prompt if task else status.prompt),
        answer=_clip(_indented(answer) if is_json else answer),
        is_json=is_json,
        error=_clip(error),
        error_line=find_error_line(error, status.stop_reason),
        stderr=_tail(result.stderr) if result and error else "",
        doing="" if has_ended else status.summary,
        cost=cost,
        tokens=own_usage.total_tokens,
        turns=own_usage.turns,
        phases=phases,
        steps=find_steps(log, phases, origin),
        payments=find_payments(log, phases, origin, cost),
        attempts=[_attempt(each, origin) for each in result.attempts] if result else [],
        changes=_changes(result.changes if result else None),
        facts=_facts(status, task, result),
        gaps=gaps,
        work=_work(status, result),
        check=_check(task) if task and "verify" not in task.omitted else None,
    )


def _work(status: ChildStatus, result: ShownResult | None) -> StoredWork | None:
    if result is None or result.changes is None:
        return None
    return StoredWork(status.id, Path(result.task.cwd), result.changes)


def _check(task: ShownTask) -> str | None:
    """Return the task's check as it would be typed in a shell, or the name of its function."""
    match task.verify:
        case ("/bin/sh", "-c", command):
            return str(command)
        case (function_name,) if "verify" in task.omitted:
            return str(function_name)
    return shlex.join(task.verify) if task.verify else None


def _phases(status: ChildStatus, origin: float, now: float) -> list[Phase]:
    """Return the time that the child spent in each state.

    An orphan's last phase ends with the orphan's last event, and a live child's ends `now`.
    """
    moves = status.transitions
    last = max(moves[-1].at, status.last_event_at if status.state.is_terminal else now)
    times = [since(origin, at) for at in [*(move.at for move in moves), last]]
    return [
        Phase(start, end, move.state)
        for move, (start, end) in zip(moves, pairwise(times), strict=True)
        if not move.state.is_terminal
    ]


def _reason(status: ChildStatus, result: ShownResult | None) -> str | None:
    """Return the stop reason, with the kind of any provider's error that the child failed with."""
    if status.state is not State.FAILED or not isinstance(result, Result):
        return status.stop_reason
    kind = "other" if result.provider_error is None else result.provider_error.kind
    return status.stop_reason if kind == "other" else f"{status.stop_reason}: {kind}"


def _answer_and_error(status: ChildStatus, result: ShownResult | None) -> tuple[str, str]:
    """Return the answer and the error, from the result or else from the status's summary."""
    if result is not None:
        return result.output, result.error or ""
    if status.state is State.COMPLETED:
        return status.summary, ""
    return "", status.summary if status.state.is_terminal else ""


def _clip(text: str) -> Clipped:
    return Clipped(text[:TEXT_CHARS], max(len(text) - TEXT_CHARS, 0))


def _tail(text: str) -> str:
    return text if len(text) <= _STDERR_CHARS else "…" + text[-_STDERR_CHARS:]


def _indented(answer: str) -> str:
    with suppress(ValueError, RecursionError):  # A child that was stopped has only prose.
        return json.dumps(json.loads(answer), indent=2, ensure_ascii=False)
    return answer


def _attempt(attempt: Attempt, origin: float) -> AttemptEntry:
    return AttemptEntry(
        reason=attempt.stop_reason,
        error=_clip(attempt.error or ""),
        model=attempt.model,
        cost=cost_of(attempt.usage),
        start=since(origin, attempt.started_at),
        end=since(origin, attempt.ended_at),
        changes=_changes(attempt.changes),
    )


def _changes(changes: Changes | None) -> dict[str, str]:
    if changes is None:
        return {}
    return _labelled(
        {
            "Branch": changes.branch,
            "Size": changes.summary,
            "Commit": changes.commit,
            "Base": changes.base,
            "Other refs": " ".join(changes.refs),
            "Kept folder": changes.folder,
            "Kept because": changes.error,
        }
    )


def _facts(
    status: ChildStatus, task: ShownTask | None, result: ShownResult | None
) -> dict[str, str]:
    metadata = task.metadata if task else None
    return _labelled(
        {
            "Key": status.key,
            "Row": status.row_name,
            "Harness": None if is_pi(status.harness) else status.harness,
            "Model": (result.model if result else None) or (task.model if task else None),
            "Agent": status.agent,
            "Batch": status.batch,
            "Folder": status.cwd,
            "Session": status.session,
            "Verify": _check(task) if task else None,
            "Sandbox": describe_sandbox(task.sandbox) if task else None,
            "Runner": status.runtime,
            "Exit code": str(result.exit_code) if result and result.exit_code else None,
            "Parent": status.parent,
            "Metadata": json.dumps(metadata, ensure_ascii=False) if metadata else None,
        }
    )


def _labelled(texts: dict[str, str | None]) -> dict[str, str]:
    """Drop the empty texts, and clip the long texts."""
    return {
        label: text if len(text) <= TEXT_CHARS else text[:TEXT_CHARS] + "…"
        for label, text in texts.items()
        if text
    }
