"""All that the supervisor knows of one child. Nothing here waits."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._secrets.masker import Masker, masker_for, masker_of
from .._secrets.masking import EventMasker, mask_result, mask_task
from .._tools.answers import answer_format
from .._tools.tools import SUBAGENT_TOOL
from .._util.logging import LOG, TEXT_LOG
from .._values import events
from .._values.allowance import Allowance
from .._values.descent import Descent
from .._values.identity import Membership
from .._values.lifecycle import EXIT_CODES, State, StopReason, Transition, advance
from .._values.permissions import Permissions
from .._values.policies import Retries, backoff, model_after
from .._values.refusals import is_setup_error
from .._values.reports import (
    Accepted,
    Asked,
    Exited,
    Failed,
    Reaped,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Unsaved,
    Withdrawn,
    add_reaped,
)
from .._values.result import Attempt, Result
from .._values.sizes import short_diagnostic
from .._values.task import Task, calls_back, is_verified, session_file
from .._values.task_record import TaskRecord, record_task
from .._values.timeouts import Limits
from .._values.usage import Usage
from .attempt import Answer, AttemptRecord, Cause, Respondent
from .progress import Progress
from .spending import Spending
from .streams import Broadcast
from .submissions import Submissions
from .transcript import Transcript

_NO_RETRIES: Final = Retries(0)


@attrs.frozen
class Origin:
    """What `spawn` gave a child, which it keeps under any supervisor."""

    cwd: Path
    id: str = attrs.field(factory=lambda: secrets.token_hex(6))
    queued_at: float = attrs.field(factory=time.time)
    membership: Membership = attrs.field(default=Membership(), kw_only=True)
    retries: Retries | None = attrs.field(default=None, kw_only=True)  # The supervisor's.
    descent: Descent = attrs.field(default=Descent(), kw_only=True)


class ChildRecord:
    def __init__(
        self,
        task: Task[object],
        origin: Origin,
        limits: Limits,
        runtime: str,
        all_events: Broadcast,
        runner_env: Mapping[str, str | None],
    ) -> None:
        self.id = origin.id
        self.task = task
        self.cwd = origin.cwd
        self.membership = origin.membership
        self.descent = origin.descent
        self.parent: ChildRecord | None = None
        self.subagent_usage = Usage()
        self.limits = limits.overridden_by(task.timeouts)
        self.session = None if (file := session_file(task)) is None else str(file)
        self.agent_file: Path | None = None
        self.runtime = runtime
        self.runtime_reason: str | None = None
        self.transitions: tuple[Transition, ...] = (Transition(State.QUEUED, origin.queued_at),)
        self.pid: int | None = None
        self.pid_start: int | None = None
        self.detaches = False  # It goes on when its caller or supervisor leaves.
        self.is_remote = False  # Another supervisor runs it, and this is a mirror.
        self.left_by: str | None = None
        self._runner_env = runner_env
        self._masking = EventMasker(masker_for(runner_env, task.env))
        self._unmasked_reply = ""
        self.attempt = AttemptRecord(self.masker)
        self.attempts: tuple[Attempt, ...] = ()  # Those that have ended.
        self.result: Result[Any] | None = None
        self.progress = Progress()
        self.transcript = Transcript()
        self.spending = Spending(task.budget, self._stop)
        self.events = Broadcast(all_events)
        self.scope = trio.CancelScope()
        self.second_chance = trio.lowlevel.ParkingLot()  # Woken by a new prompt, or by the end.
        self.finished = trio.Event()
        self.on_finish: list[Callable[[ChildRecord], None]] = []
        # For a detached child, this tells the store that the program has had the result.
        self.mark_read: Callable[[], Awaitable[None]] | None = None
        # It gets each event, and None for other news.
        self.on_change: Callable[[events.Event | None], None] | None = None
        self.on_reply: Callable[[events.MessageEnded], None] | None = None
        self._retries = task.retries or origin.retries or _NO_RETRIES
        self._no_restart: Cause | None = None
        self._concluded = False
        self._exit = Exited(None)
        self._reaped = Reaped(0)
        self._published: Counter[str] = Counter()
        TEXT_LOG.debug("child %s is asked %r", self.id, self.masker.text(task.prompt))
        self._announce_state()

    @property
    def state(self) -> State:
        return self.transitions[-1].state

    @property
    def cause(self) -> Cause | None:
        return self.attempt.cause

    @property
    def masker(self) -> Masker:
        return self._masking.masker

    @property
    def usage(self) -> Usage:
        return self.transcript.usage + self.subagent_usage

    @property
    def status(self) -> str:
        if self.result is not None:
            return self.result.stop_reason.value
        if self.cause is not None and self.state is not State.SETTLING:
            return "stopping"
        if self.state is State.QUEUED and self.attempts:
            return f"to be retried after {self.attempts[-1].stop_reason}"
        if self.attempt.excuse is not None and self.cause is None:
            return self.attempt.excuse
        return self.progress.status if self.state is State.RUNNING else self.state.value

    def task_record(self) -> TaskRecord:
        record = record_task(self.task, self.cwd, self.limits, self.agent_file)
        record = mask_task(self.masker, record)
        if (resolved := self.attempt.resolved) is None or resolved.tools is None:
            return record
        names = tuple(name for name in resolved.tools if name != SUBAGENT_TOOL)
        return attrs.evolve(record, tools=names, delegate=SUBAGENT_TOOL in resolved.tools)

    def permissions_for(self, attempts_task: Task[object]) -> Permissions:
        """Call this once the runner has opened the child."""
        # A session may have brought its own folder.
        cwd = attempts_task.cwd if attempts_task.worktree and attempts_task.cwd else self.cwd
        return Permissions.of(attempts_task, cwd, self.attempt.resolved)

    def unmasked(self, output: str) -> str:
        """The result's `output` as the agent wrote it, for the agent that has asked for it."""
        reply = self._unmasked_reply
        return reply if self.masker.text(reply) == output else output

    def halve_budget(self) -> Allowance:
        """Give a detached child half of what this child's and its ancestors' budgets allow."""
        line = [self]
        while line[-1].parent is not None:
            line.append(line[-1].parent)
        left = reduce(Allowance.within, (each.spending.left_after(each.usage) for each in line))
        for each in line:
            each.spending.set_aside(left.share(2))
        return left.share(2)

    def descend_from(self, parent: "ChildRecord") -> None:
        self.parent = parent
        self._add_secrets(parent.masker)
        self.spending.needs_price |= parent.spending.needs_price
        parent.spending.below.add(self.spending)
        self.on_finish.append(lambda _: parent.spending.below.remove(self.spending))

    def _add_secrets(self, more: Masker) -> None:
        """A subagent works in its ancestors' folder, so they may come across its secrets."""
        self._masking.masker = self.attempt.masker = self.masker.union(more)
        if self.parent is not None:
            self.parent._add_secrets(self.masker)

    def history(self) -> Iterator[events.Event]:
        """What a subscriber is told of the time before it came."""
        *earlier, latest = map(self.state_change, self.transitions)
        yield from earlier
        if not latest.state.is_terminal:
            yield latest
        if self._published:
            yield events.Missed(child_id=self.id, counts=dict(self._published))
        if latest.state.is_terminal:
            yield latest

    def move(self, state: State, at: float | None = None) -> None:
        self.transitions = advance(self.transitions, state, at or time.time())
        if state is State.RUNNING:
            self.attempt.past_start.set()
            self.second_chance.unpark_all()
        self._announce_state()

    def decide(self, cause: Cause) -> None:
        self.attempt.decide(cause)

    def settle(self, cause: Cause) -> None:
        if self.cause is None:
            self.decide(cause)
            self.move(State.SETTLING)

    def blame_runner(self, error: Exception) -> None:
        self.decide(Cause(StopReason.RUNNER_ERROR, f"the runner raised {error!r}"))

    def cancel(self, initiator: str) -> None:
        self._stop(Cause.cancelled(initiator))

    def start_no_more(self, initiator: str) -> None:
        """Cancel it if it is queued, or once it is queued again."""
        self._no_restart = Cause.cancelled(initiator)
        if self.state is State.QUEUED:
            self._stop(self._no_restart)

    def _stop(self, cause: Cause) -> None:
        self._no_restart = self._no_restart or cause
        self.decide(cause)
        self.scope.cancel()

    def leave(self, initiator: str) -> None:
        """Apply the shutdown policy."""
        if self.detaches:
            self.left_by = self.left_by or initiator
            self.scope.cancel()
        else:
            self.cancel(initiator)

    def task_for_attempt(self) -> Task[object]:
        task = self.task
        return attrs.evolve(
            task,
            cwd=self.cwd,
            model=model_after(self._retries, len(self.attempts)) or task.model,
            images=[self.cwd / each if isinstance(each, Path) else each for each in task.images],
        )

    def can_start(self) -> bool:
        if self.cause is None and (dropped := self.attempt.dropped_from(self.task)):
            error = f"the runner {self.runtime!r} takes no {dropped}"
            self.decide(Cause(StopReason.SPAWN_ERROR, error))
        return self.cause is None

    def begin_attempt(self, agent: Respondent, permissions: Permissions) -> None:
        attempt, task = self.attempt, self.task
        attempt.permissions = permissions
        attempt.agent = attempt.respondent = agent
        attempt.started_at = time.time()
        if task.output_type is not None:
            attempt.submissions = Submissions(
                answer_format(task.output_type), task.answer_tries, self._mask_data
            )
        if self.attempts:
            self.progress, self._exit = Progress(), Exited(None)
            self.transcript.clear()
        self.move(State.STARTING)

    def excuse(self, why: str | None) -> None:
        """While it has an excuse, only its run timeout counts."""
        if why != self.attempt.excuse:
            self.attempt.excuse = why
            self.push_start_deadline()
            name = (why or "going on").replace(" ", "_")
            self._observe(events.Activity(child_id=self.id, name=name))

    def push_start_deadline(self) -> None:
        seconds = math.inf if self.attempt.excuse else self.limits.start
        self.attempt.start_deadline.move_to(trio.current_time() + seconds)

    def reopen(self) -> bool:
        """After a failed check: return whether the agent may be prompted again."""
        self.spending.go_on()
        if self.cause is None:
            self.attempt.at_rest = trio.Event()
            self._push_idle_deadline()
            self.second_chance.unpark_all()
        return self.cause is None

    @property
    def may_go_on(self) -> bool:
        """Whether a check or a retry may yet give an agent that has stopped another prompt."""
        if self.is_remote or self.result is not None or self.scope.cancel_called:
            return False
        return self._has_checks if self.cause is None else self._is_retried(self.cause)

    def end_attempt(self) -> float | None:
        """Call this after teardown. If a retry is due, queue it and return the seconds to wait."""
        if self.cause is None:
            self.cancel("parent")
        for held_back in self._masking.flush():
            self._take(held_back)
        cause = self.cause
        assert cause is not None
        is_retried = self._is_retried(cause)
        if self.attempt.started_at is not None or not self.scope.cancel_called:
            self.attempts += (self.attempt.summary(),)
        if not is_retried:
            return None
        # Also if it has been cancelled since: it has not failed for good, so a resume runs it.
        self.attempt, delay = AttemptRecord(self.masker), backoff(self._retries, len(self.attempts))
        LOG.info("child %s: %s, and a retry in %.1f s", self.id, cause.stop_reason, delay)
        text = f"attempt {len(self.attempts)} ended with {cause.stop_reason}: {cause.error}"
        self._observe(short_diagnostic(self.id, text))
        if self.state is not State.QUEUED:
            self.move(State.QUEUED)
        if self._no_restart is not None:
            self._stop(self._no_restart)
        self.spending.go_on()
        return delay

    def _is_retried(self, cause: Cause) -> bool:
        retries, failures = self._retries, len(self.attempts)
        if failures >= retries.times or cause.stop_reason not in retries.on:
            return False
        has_another_model = failures < len(retries.fallback_models)
        return has_another_model or not is_setup_error(cause.stop_reason, cause.error)

    @enable_ki_protection
    def report(self, report: Report) -> None:
        """Take a runner's report. Those made during teardown still add output and usage."""
        if self._concluded:
            return
        match report:
            case Routed():
                self.runtime, self.runtime_reason = report.runtime, report.reason
                self.attempt.run_command = report._run_command
            case Resolved():
                self._on_resolved(report)
            case Spawned():
                self.pid, self.pid_start = report.pid, report.start
                if self.on_change is not None:
                    self.on_change(None)
            case Accepted():
                self._accept()
            case Asked() | Withdrawn():
                if self.attempt.on_question is not None:
                    self.attempt.on_question(report)
            case Settled():
                self._accept()
                self._on_settled(report)
            case Failed():
                self.decide(Cause(report.stop_reason, report.error))
            case Exited():
                self._exit = report
                reason = StopReason.NONZERO_EXIT if report.exit_code else StopReason.EARLY_EXIT
                self.decide(Cause(reason, report.explanation))
            case Reaped():
                self._reaped = add_reaped(self._reaped, report)
                self.attempt.note_reaped(report)
            case Unsaved():
                self._observe(short_diagnostic(self.id, report.error))
                self.attempt.lose_work(report.stop_reason, report.error)
            case _:
                self._observe(report)

    def conclude(self, cause: Cause | None = None) -> Result[Any]:
        """Make the result, once teardown is over. Nobody sees it before `finish`."""
        self._concluded = True
        cause, transcript = cause or self.cause, self.transcript
        assert cause is not None
        state, answer = cause.stop_reason.state, cause.answer or Answer(transcript.partial_output)
        result = Result(
            id=self.id,
            task=self.task_record(),
            state=state,
            stop_reason=cause.stop_reason,
            error=cause.error,
            output=answer.text,
            answer=answer.value,
            messages=transcript.messages,
            messages_dropped=transcript.dropped,
            usage=self.usage,
            subagent_usage=self.subagent_usage,
            parent=None if self.parent is None else self.parent.id,
            model=transcript.model,
            context=self.task.context.mode,
            session=self.session,
            runtime=self.runtime,
            runtime_reason=self.runtime_reason,
            exit_code=EXIT_CODES.get(state, self._exit.exit_code),
            stderr=self._exit.stderr,
            transitions=advance(self.transitions, state, time.time()),
            cancelled_by=cause.cancelled_by,
            leftovers=self._reaped.leftovers,
            survivors=self._reaped.survivors,
            attempts=self.attempts,
            changes=next((each.changes for each in reversed(self.attempts) if each.changes), None),
        )
        return mask_result(self.masker, result)

    def finish(self, result: Result[Any]) -> None:
        self.result, self.transitions = result, result.transitions
        self.attempt.agent = self.attempt.respondent = self.attempt.on_question = None
        self.attempt.past_start.set()
        self.second_chance.unpark_all()
        self._announce_state()
        tokens, cost = result.usage.total_tokens, result.usage.cost
        LOG.info("child %s: %s, %d tokens, $%.4f", self.id, result.stop_reason, tokens, cost)
        TEXT_LOG.debug("child %s ends with %r", self.id, result.error or result.output)
        self.events.end()
        self.finished.set()
        while self.on_finish:
            self.on_finish.pop()(self)

    @property
    def silence_limit(self) -> float:
        if self.limits.tool is not None and self.progress.running_tool:
            return self.limits.tool
        return self.limits.idle

    @property
    def _has_checks(self) -> bool:
        task = self.task  # One that calls back may have subagents to wait for.
        if task.worktree is not None and self.masker.secrets:
            return True
        return task.output_type is not None or is_verified(task) or calls_back(task)

    def _mask_data(self, data: Any) -> Any:
        return self.masker.data(data)  # A subagent may have added secrets since the start.

    def _accept(self) -> None:
        if self.cause is None and self.state is State.STARTING:
            self.move(State.RUNNING)
            self._push_idle_deadline()

    def _on_resolved(self, resolved: Resolved) -> None:
        self.attempt.resolved, self.agent_file = resolved, resolved.agent_file
        if self.task.worktree is None:
            self.cwd = resolved.cwd or self.cwd
        self.limits = self.limits.overridden_by(resolved.timeouts).overridden_by(self.task.timeouts)
        self.spending.complete_budget(resolved.budget)
        if resolved.env != self._runner_env:  # A runner may wrap another.
            self._add_secrets(masker_of(resolved.env))

    def _on_settled(self, settled: Settled) -> None:
        reason = settled.stop_reason
        if reason is StopReason.EMPTY_ANSWER and self.task.output_type is not None:
            reason = StopReason.FINISHED  # No text is owed.
        # With no text, it may only be waiting for its subagents.
        may_wait = reason is StopReason.EMPTY_ANSWER and self.task.delegate
        if may_wait or (self._has_checks and reason.state is State.COMPLETED):
            self.attempt.verdict = Cause(reason, settled.error if may_wait else None)
            self.attempt.at_rest.set()
        else:
            self.settle(Cause(reason, settled.error, answer=Answer(self.transcript.answer)))

    def _observe(self, event: events.Event) -> None:
        """Only a typed answer's validation and a parent agent see an event before it is masked."""
        attempt = self.attempt
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._unmasked_reply = event.text or self._unmasked_reply
        masked = self._masking.take(event)
        for each in masked:
            self._take(each)
        if not masked:  # A delta that is held back is a sign of progress too.
            self._push_idle_deadline()
        if attempt.submissions is not None:
            attempt.submissions.observe(event)
            if (error := attempt.submissions.exhausted) is not None:
                self.decide(Cause(StopReason.INVALID_ANSWER, error))
        self.spending.observe(event, self.transcript.usage, self.subagent_usage)
        if self.parent is not None and isinstance(event, events.MessageEnded | events.Compacted):
            self.parent._add_from_below(event.usage)

    def _take(self, event: events.Event) -> None:
        attempt = self.attempt
        self.progress.observe(event)
        self.transcript.observe(event)
        if isinstance(event, events.MessageEnded | events.Compacted):
            attempt.usage, attempt.model = attempt.usage + event.usage, self.transcript.model
            if self.on_reply is not None and isinstance(event, events.MessageEnded):
                self.on_reply(event)
        elif isinstance(event, events.Retrying):
            attempt.silent_until = trio.current_time() + event.delay
        if not isinstance(event, events.Diagnostic):
            self._push_idle_deadline()
        self._published[event.type] += 1
        self._publish(event)

    def _add_from_below(self, usage: Usage) -> None:
        self.subagent_usage += usage
        self.attempt.usage += usage
        self.spending.check(self.usage)
        if self.on_change is not None:
            self.on_change(None)
        if self.parent is not None:
            self.parent._add_from_below(usage)

    def _push_idle_deadline(self) -> None:
        attempt = self.attempt
        silent_from = math.inf if attempt.excuse else max(trio.current_time(), attempt.silent_until)
        attempt.idle_deadline.move_to(silent_from + self.silence_limit)

    def state_change(
        self, transition: Transition, stop_reason: StopReason | None = None
    ) -> events.StateChanged:
        if transition.state.is_terminal and self.result is not None:
            stop_reason = self.result.stop_reason
        return events.StateChanged(
            child_id=self.id, at=transition.at, state=transition.state, stop_reason=stop_reason
        )

    def _announce_state(self) -> None:
        LOG.debug("child %s is %s", self.id, self.state)
        self._publish(self.state_change(self.transitions[-1]))

    def _publish(self, event: events.Event) -> None:
        self.last_event = event
        self.events.publish(event)
        if self.on_change is not None:
            self.on_change(event)
