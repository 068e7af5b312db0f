"""Matching tasks with what a batch has already done."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import attrs

from ._answers import InvalidAnswerError, answer_format
from ._lifecycle import State, StopReason
from ._refusals import is_setup_error
from ._result import Result
from ._task import Task, absolute_cwd, session_file
from ._task_record import record_task
from ._timeouts import Limits
from .store import ChildStatus, Store, StoreError

# Stored digests are of these, where they are set. A new field must be unset in older tasks.
_ASKED: Final = (
    *("prompt", "cwd", "model", "thinking", "tools", "system_prompt", "allow_commands", "agent"),
    *("forked_from", "images", "output_schema", "verify", "worktree_base", "worktree_setup"),
    "delegate",
)


@attrs.frozen
class Membership:
    """A child's place in a batch. These are stored in its status."""

    batch: str | None = None
    fingerprint: str | None = None
    replaces: str | None = None


def fingerprint(task: Task[object]) -> str:
    """A digest of what is asked, without limits, and without an environment, which is secret."""
    record = record_task(task, absolute_cwd(task), Limits(), None)
    asked = {name: getattr(record, name) for name in _ASKED}
    asked["session"] = None if (file := session_file(task)) is None else str(file)
    asked["tools"] = None if record.tools is None else sorted(record.tools)
    asked |= {name: asked[name] or None for name in ("images", "allow_commands", "delegate")}
    chosen = {name: value for name, value in asked.items() if value is not None}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:32]


class History:
    """The children of one batch, each of which stands for at most one task."""

    def __init__(self, children: Sequence[ChildStatus], *, retry_failed: bool) -> None:
        self._retry_failed = retry_failed
        replaced = {child.replaces for child in children}
        self._claimed: set[str] = set()
        self._by_content: dict[object, list[ChildStatus]] = defaultdict(list)
        self._by_key: dict[object, list[ChildStatus]] = defaultdict(list)
        # The best come last, where they are taken first.
        for child in sorted(children, key=self._merit):
            if child.id not in replaced:
                self._by_content[child.key, child.fingerprint].append(child)
                if child.key is not None:
                    self._by_key[child.key].append(child)

    def is_finished(self, child: ChildStatus) -> bool:
        if child.state in (State.FAILED, State.TIMED_OUT):
            is_no_verdict = child.stop_reason is StopReason.BUDGET_EXCEEDED or is_setup_error(
                child.stop_reason, child.summary
            )
            return not (self._retry_failed or is_no_verdict)
        return child.state is State.COMPLETED

    def claim(self, tasks: Sequence[Task[Any]]) -> list[ChildStatus | None]:
        """The last child of each task. Raises `StoreError` if one is still at work."""
        # Content first, so that tasks which share a key keep their own.
        exact = [self._take(self._by_content.get((task.key, fingerprint(task)))) for task in tasks]
        return [
            child or self._take(self._by_key.get(task.key))
            for task, child in zip(tasks, exact, strict=True)
        ]

    def _merit(self, child: ChildStatus) -> tuple[bool, bool]:
        return child.state is State.COMPLETED, self.is_finished(child)

    def _take(self, candidates: list[ChildStatus] | None) -> ChildStatus | None:
        while candidates:
            if (child := candidates.pop()).id not in self._claimed:
                require_ended(child)
                self._claimed.add(child.id)
                return child
        return None


def require_ended(child: ChildStatus) -> None:
    if not child.state.is_terminal:
        raise StoreError(
            f"the batch {child.batch!r} is still running: process {child.supervisor_pid} has its "
            f"child {child.id}. Let that end, or stop it, before you resume"
        )


async def restore(store: Store, child: ChildStatus, task: Task[Any]) -> Result[Any] | None:
    """The stored result, unless it is missing or does not have the type that is now wanted."""
    result: Result[Any] | None = await store._read(lambda reader: reader.result(child.id))
    if result is None:
        return None
    answer, has_completed = result.answer, result.state is State.COMPLETED
    if has_completed and (task.output_type is None) != (result.task.output_schema is None):
        return None
    if task.output_type is not None and (has_completed or answer is not None):
        try:
            answer = answer_format(task.output_type).structure(answer)
        except InvalidAnswerError:
            return None
    record = attrs.evolve(result.task, metadata=dict(task.metadata))
    return attrs.evolve(result, task=record, answer=answer, resumed=True)
