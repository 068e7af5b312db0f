"""The state of one attempt at a child's task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, Protocol

import attrs
import trio

from .._secrets.masker import Masker
from .._tools.answers import answer_format
from .._values.lifecycle import State, StopReason
from .._values.permissions import Permissions
from .._values.repeats import RepeatedFailures
from .._values.reports import (
    NOTHING_REAPED,
    Asked,
    Reaped,
    Resolved,
    RunCommand,
    Withdrawn,
    add_reaped,
)
from .._values.result import Attempt, Changes
from .._values.timeouts import Limits
from .._values.usage import NO_USAGE, Usage
from .cause import Cause
from .deadlines import Deadlines
from .masking import ChildMasker
from .submissions import Submissions

_FINISHED: Final = Cause(StopReason.FINISHED, None)


class AgentInbox(Protocol):
    """The part of an agent that takes messages and replies."""

    async def steer(self, text: str) -> bool: ...
    async def follow_up(self, text: str) -> bool: ...
    def reply(self, question: str, value: str | bool | None, error: str | None) -> None: ...


class AttemptRecord:
    """One attempt: why it ends, what it may do, and what it has used. No method waits.

    Attributes:
        cause: Why the attempt ends, once that has been decided.
        interruption: The provider's error for which the agent is being ended, or has been. The
            attempt goes on after a wait.
        verdict: The cause with which the attempt ends if its work passes the checks.
        past_start: Set once the agent runs, or once it is certain that it never will.
        at_rest: Set once the cause is decided, or the agent is interrupted or waits for checks.
        agent: Takes messages, from the attempt's beginning until the child's result.
        run_command: Runs the set-up and the checks, if the agent works on another machine.
        folder_lock: A descriptor that keeps the worktree in which the attempt works.
    """

    def __init__(self, limits: Limits, masking: ChildMasker) -> None:
        self.cause: Cause | None = None
        self.interruption: Cause | None = None
        self.repeats = RepeatedFailures()
        self.verdict = _FINISHED
        self.past_start = trio.Event()
        self.at_rest = trio.Event()
        self.deadlines = Deadlines(limits)
        self.agent: AgentInbox | None = None
        self.resolved: Resolved | None = None
        self.run_command: RunCommand | None = None
        self.folder_lock: int | None = None
        self.permissions: Permissions | None = None
        self.submissions: Submissions | None = None
        self.reaped = NOTHING_REAPED
        self._masking = masking
        self._changes: Changes | None = None
        self._usage = NO_USAGE
        self._model: str | None = None
        self._started_at: float | None = None
        self._on_decide: tuple[Callable[[], None], ...] = ()
        self._on_question: Callable[[Asked | Withdrawn], None] | None = None

    @property
    def masker(self) -> Masker:
        return self._masking.masker

    @property
    def has_begun(self) -> bool:
        return self._started_at is not None

    @property
    def is_agent_wanted(self) -> bool:
        """Whether the agent is to start, or to go on working."""
        return self.cause is None and self.interruption is None

    def begin(self, agent: AgentInbox, permissions: Permissions) -> None:
        """Fix what the attempt may do, once the runner has opened the child."""
        self.agent = agent
        self.permissions = permissions
        self._started_at = self._started_at or time.time()
        task = permissions.task
        if task.output_type is not None and self.submissions is None:
            self.submissions = Submissions(
                answer_format(task.output_type), task.answer_tries, self._masking.mask_data
            )

    def mirror(self, agent: AgentInbox) -> None:
        """Send the messages for an agent that another supervisor runs to `agent`."""
        self.agent = agent

    def release(self) -> None:
        """Let go of the agent, once the child has its result."""
        self.agent = None
        self._on_question = None
        self.past_start.set()

    def decide(self, cause: Cause) -> None:
        """Fix why the attempt ends. Only the first call counts."""
        if self.cause is None:
            self.cause = cause
            self.past_start.set()
            self.at_rest.set()
            callbacks = self._on_decide
            self._on_decide = ()
            for callback in reversed(callbacks):
                callback()

    def interrupt(self, cause: Cause) -> None:
        """Have the agent ended, so that the attempt can wait for the provider with no process."""
        self.interruption = cause
        self.past_start.set()
        self.at_rest.set()

    def end_interruption(self) -> None:
        if self.cause is None:
            self.interruption = None
            self.past_start = trio.Event()
            self.at_rest = trio.Event()

    def on_decide(self, callback: Callable[[], None]) -> None:
        self._on_decide += (callback,)

    @contextmanager
    def until_decided(self) -> Iterator[None]:
        """Open a cancel scope that the decision of the cause cancels."""
        with trio.CancelScope() as scope, self.cancelling_once_decided(scope):
            yield

    @contextmanager
    def cancelling_once_decided(self, scope: trio.CancelScope) -> Iterator[None]:
        """Cancel `scope` if the cause is decided during a block."""
        self.on_decide(scope.cancel)
        try:
            yield
        finally:
            self._on_decide = tuple(each for each in self._on_decide if each != scope.cancel)

    def wait_for_checks(self, verdict: Cause) -> None:
        """Note that the agent has settled, and that its work is still to be checked."""
        self.verdict = verdict
        self.at_rest.set()

    def resume(self) -> None:
        """Note that the agent goes on after a check."""
        self.at_rest = trio.Event()

    async def send(self, text: str, *, is_follow_up: bool) -> bool:
        """Give the agent a user's message. Return False if the agent's run has ended first."""
        if self.agent is None:
            return False
        return await (self.agent.follow_up if is_follow_up else self.agent.steer)(text)

    def send_questions_to(self, handler: Callable[[Asked | Withdrawn], None]) -> None:
        self._on_question = handler

    def take_question(self, report: Asked | Withdrawn) -> None:
        if self._on_question is not None:
            self._on_question(report)

    def note_resolved(self, resolved: Resolved) -> None:
        self.resolved = resolved

    def run_commands_with(self, run_command: RunCommand | None) -> None:
        self.run_command = run_command

    def hold_folder(self, lock: int | None) -> None:
        self.folder_lock = lock

    def note_reaped(self, more: Reaped) -> None:
        self.reaped = add_reaped(self.reaped, more)

    def count_usage(self, usage: Usage, model: str | None = None) -> None:
        self._usage += usage
        self._model = model or self._model

    def keep(self, changes: Changes, *, is_saved: bool) -> None:
        """Take what became of the attempt's worktree."""
        self._changes = changes
        if not is_saved:
            where = f"are in {changes.folder}, and " if changes.folder else "are "
            error = f"its changes {where}not committed: {changes.error}"
            self.lose_work(StopReason.WORKTREE_ERROR, error)

    def lose_work(self, stop_reason: StopReason, error: str) -> None:
        """Fail an attempt that had completed, because its work could not be saved."""
        if self.cause is not None and self.cause.stop_reason.state is State.COMPLETED:
            self.cause = attrs.evolve(self.cause, stop_reason=stop_reason, error=error)

    def summary(self) -> Attempt:
        assert self.cause is not None
        now = time.time()
        return Attempt(
            stop_reason=self.cause.stop_reason,
            error=self.cause.error,
            model=self._model,
            usage=self._usage,
            started_at=self._started_at or now,
            ended_at=now,
            changes=self._changes,
        )
