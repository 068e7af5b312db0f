"""What is known of one attempt at a child's task. Nothing here waits."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import attrs
import trio

from .._secrets.masker import Masker
from .._util.deadline import Deadline
from .._values.context import Independent
from .._values.lifecycle import State, StopReason
from .._values.permissions import Permissions
from .._values.reports import Asked, Reaped, Resolved, RunCommand, Withdrawn, add_reaped
from .._values.result import Attempt, Changes
from .._values.task import Task, has_functions
from .._values.usage import Usage
from .submissions import Submissions


class Answer(NamedTuple):
    text: str
    value: Any = None  # Of a typed one.


@attrs.frozen
class Cause:
    stop_reason: StopReason
    error: str | None
    cancelled_by: str | None = None
    answer: Answer | None = None  # Only an agent that settled has one.

    @classmethod
    def cancelled(cls, initiator: str) -> Self:
        return cls(StopReason.CANCELLED, f"cancelled by {initiator}", initiator)


class Listener(Protocol):
    async def steer(self, text: str) -> bool: ...
    async def follow_up(self, text: str) -> bool: ...


class Respondent(Listener, Protocol):
    def reply(self, question: str, value: str | bool | None, error: str | None) -> None: ...


class AttemptRecord:
    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.agent: Listener | None = None
        self.respondent: Respondent | None = None
        self.folder_lock: int | None = None
        self.run_command: RunCommand | None = None
        self.resolved: Resolved | None = None
        self.permissions: Permissions | None = None  # They are fixed as the attempt begins.
        self.submissions: Submissions | None = None
        self.changes: Changes | None = None
        self.reaped = Reaped(0)
        self.cause: Cause | None = None
        self.verdict = Cause(StopReason.FINISHED, None)  # Unless it fails its checks.
        self.usage = Usage()
        self.model: str | None = None
        self.started_at: float | None = None
        self.silent_until = -math.inf  # The agent has said so.
        self.excuse: str | None = None  # Why its silence is not its fault.
        self.start_deadline, self.idle_deadline = Deadline(), Deadline()
        self.past_start = trio.Event()  # Running, or never going to.
        self.at_rest = trio.Event()  # Decided, or waiting for its checks.
        self.checking: trio.CancelScope | None = None
        self.on_decide: list[Callable[[], None]] = []
        self.on_question: Callable[[Asked | Withdrawn], None] | None = None

    def decide(self, cause: Cause) -> None:
        """Latch why it ends. Only the first call counts."""
        if self.cause is None:
            self.cause = cause
            self.past_start.set()
            self.at_rest.set()
            if self.checking is not None:
                self.checking.cancel()
            while self.on_decide:
                self.on_decide.pop()()

    def dropped_from(self, task: Task[object]) -> str | None:
        """What a runner that knows nothing of it would leave out."""
        honours = () if self.resolved is None else self.resolved.honours
        if self.resolved is None and (task.agent or not isinstance(task.context, Independent)):
            return "named agent and no context mode"
        if task.images and "images" not in honours:
            return "images"
        if has_functions(task) and "callbacks" not in honours:
            return "Python tool, approve or on_dialog"
        if task.delegate and "delegate" not in honours:
            return "task that delegates"
        return None if task.output_type is None or "output_type" in honours else "output_type"

    def keep(self, changes: Changes, *, is_saved: bool) -> None:
        self.changes = changes
        if not is_saved:
            where = f"are in {changes.folder}, and " if changes.folder else "are "
            error = f"its changes {where}not committed: {changes.error}"
            self.lose_work(StopReason.WORKTREE_ERROR, error)

    def note_reaped(self, more: Reaped) -> None:
        self.reaped = add_reaped(self.reaped, more)

    def lose_work(self, stop_reason: StopReason, error: str) -> None:
        """Work that should have been saved, and was not, has not completed."""
        if self.cause is not None and self.cause.stop_reason.state is State.COMPLETED:
            self.cause = attrs.evolve(self.cause, stop_reason=stop_reason, error=error)

    def summary(self) -> Attempt:
        assert self.cause is not None
        now = time.time()
        return Attempt(
            stop_reason=self.cause.stop_reason,
            error=self.cause.error,
            model=self.model,
            usage=self.usage,
            started_at=self.started_at or now,
            ended_at=now,
            changes=self.changes,
        )
