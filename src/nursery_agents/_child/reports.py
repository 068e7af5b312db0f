"""What each report of a runner does to a child's record."""

import math
import time
from collections.abc import Callable
from operator import attrgetter
from typing import Final, Self

import attrs
from trio.lowlevel import enable_ki_protection

from .._values import events
from .._values.lifecycle import State, StopReason
from .._values.reports import (
    Accepted,
    Asked,
    Exited,
    Failed,
    Paused,
    Reaped,
    Remembered,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Unsaved,
    Withdrawn,
    variables_to_mask,
)
from .._values.sizes import short_diagnostic
from .._values.usage import NO_USAGE, Usage
from .attempt import AttemptRecord
from .cause import Answer, Cause
from .record import ChildRecord

_amounts_of: Final = attrgetter(*attrs.fields_dict(Usage))


class ReportTaker:
    """Takes the reports of one run of an agent, and ignores any that come after its block.

    Reports that are made during teardown still add output and usage.
    """

    def __init__(self, child: ChildRecord) -> None:
        self._child = child
        self._attempt: AttemptRecord = child.attempt
        self._is_closed = False
        self._on_pause: Callable[[Paused], None] | None = None

    def send_pauses_to(self, handler: Callable[[Paused], None] | None) -> None:
        """Have `handler` let the agent go on. With None, a paused agent waits for its abort."""
        self._on_pause = handler

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._is_closed = True

    @enable_ki_protection
    def take(self, report: Report) -> None:
        if self._is_closed:
            return
        child = self._child
        if isinstance(report, events.Event):  # Events come first, since most reports are events.
            if isinstance(report, events.WithUsage) and report.usage is not NO_USAGE:
                _require_amounts(report)
            child.observe(report)
            return
        match report:
            case Routed():
                child.placement.note_routed(report)
                self._attempt.run_commands_with(report.run_command)
            case Resolved():
                self._take_resolved(report)
            case Spawned():
                child.placement.note_spawned(report)
                child.timeline.tell_watcher()
            case Accepted():
                self._accept()
            case Asked() | Withdrawn():
                self._attempt.take_question(report)
            case Paused():
                self._accept()
                if self._on_pause is not None and self._attempt.is_agent_wanted:
                    self._on_pause(report)
            case Remembered():
                lines = child.masking.masker.json_lines(report.lines)
                child.continuation.remember(lines, is_whole=report.is_whole)
            case Settled() | Failed() if self._attempt.interruption is not None:
                pass  # The agent is being ended for a wait, which another agent will follow.
            case Settled():
                self._accept()
                self._take_settled(report)
            case Failed():
                self._attempt.decide(Cause.reported(report.stop_reason, report.error))
            case Exited():
                child.placement.note_exited(report)
                reason = StopReason.NONZERO_EXIT if report.exit_code else StopReason.EARLY_EXIT
                if self._attempt.interruption is None:
                    self._attempt.decide(Cause(reason, report.explanation))
            case Reaped():
                child.placement.note_reaped(report)
                self._attempt.note_reaped(report)
            case Unsaved():
                child.observe(short_diagnostic(child.id, report.error))
                self._attempt.lose_work(report.stop_reason, report.error)
                if self._attempt.interruption is not None:  # The next run would lack this run.
                    self._attempt.decide(Cause(report.stop_reason, report.error))
            case _:
                raise TypeError(f"a {type(report).__name__} is neither a report nor an event")

    def _accept(self) -> None:
        child = self._child
        if self._attempt.is_agent_wanted and child.state is State.STARTING:
            child.move(State.RUNNING)
            child.output.restart_idle_timeout(self._attempt)

    def _take_resolved(self, resolved: Resolved) -> None:
        child = self._child
        self._attempt.note_resolved(resolved)
        # The folder of a task with a worktree stays the user's checkout.
        cwd = resolved.cwd if child.task.worktree is None else None
        child.placement.note_resolved(cwd, resolved.agent_file)
        deadlines = self._attempt.deadlines
        with_agents = deadlines.limits.overridden_by(resolved.timeouts)
        deadlines.set_limits(with_agents.overridden_by(child.task.timeouts))
        child.spending.complete_budget(resolved.budget)
        for variables in variables_to_mask(resolved):
            child.masking.add_runner_env(variables)

    def _take_settled(self, settled: Settled) -> None:
        child = self._child
        if child.state is State.QUEUED:
            too_early = "the runner reported Settled before the agent was started"
            self._attempt.decide(Cause(StopReason.RUNNER_ERROR, too_early))
            return
        reason = settled.stop_reason
        if reason is StopReason.EMPTY_ANSWER and child.task.output_type is not None:
            reason = StopReason.FINISHED  # A typed answer needs no text.
        if reason is StopReason.EMPTY_ANSWER and child.task.delegate:
            # An agent with no text may only be waiting for its subagents.
            self._attempt.wait_for_checks(Cause(reason, settled.error))
        elif reason.state is State.COMPLETED and child.has_checks:
            self._attempt.wait_for_checks(Cause(reason, None))
        else:
            transcript = child.output.transcript
            is_empty = reason is StopReason.EMPTY_ANSWER
            answer = Answer(transcript.partial_output if is_empty else transcript.answer)
            error = settled.error
            if error is None and reason.state is State.FAILED:
                error = f"the agent ended with {reason}, and its runner gave no reason"
            cause = Cause.reported(reason, error, answer)
            if reason is StopReason.MODEL_ERROR:
                self._take_refusal(cause)
            else:
                child.settle(cause)

    def _take_refusal(self, cause: Cause) -> None:
        calls = self._child.calls
        assert cause.provider_error is not None
        if calls.last_error is None:  # The runner has reported no message with this error.
            message = self._child.masking.masker.excerpt(cause.error or "")
            calls.note_error(cause.provider_error, message, time.time())
        self._child.meet_refusal(attrs.evolve(cause, provider_error=calls.last_error))


def _require_amounts(event: events.WithUsage) -> None:
    """Refuse usage that would turn a budget off, as NaN or a negative cost would."""
    usage = event.usage
    if isinstance(event, events.Spent) and event.purpose == events.CORRECTION:
        usage = attrs.evolve(usage, input_tokens=usage.total_tokens)
    if not all(0 <= amount < math.inf for amount in _amounts_of(usage)):
        raise ValueError(f"usage must be finite and not negative: {usage}")
