"""All that a supervisor knows of one child, and the moves between the child's attempts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import attrs
import trio

from .._limits.provider import Trouble
from .._limits.providers import route_of
from .._util.logging import LOG, TEXT_LOG
from .._util.waiters import Waiters
from .._values import events
from .._values.identity import Membership
from .._values.lifecycle import State, StopReason
from .._values.model import in_place_of
from .._values.permissions import Permissions
from .._values.policies import Worktree
from .._values.provider_errors import PASSING
from .._values.reports import Exited
from .._values.result import Result
from .._values.sizes import short_diagnostic
from .._values.task import Task, calls_back, is_verified, secret_sources
from .._values.usage import Usage
from .._workspace.worktrees import can_go_on_from
from .attempt import AgentInbox, AttemptRecord
from .cause import Answer, Cause
from .continuation import Continuation, EarlierChild
from .masking import ChildMasker
from .origin import Origin, Supervision
from .output import Output
from .placement import Placement
from .provider_use import ProviderUse
from .retries import RetryPlan
from .session import KeptSession
from .spending import Spending
from .timeline import Timeline


class ChildRecord:
    """One child, as parts that each have one job. No method waits for the child.

    `reports.py` turns a runner's reports into calls on these parts, and `results.py` builds the
    result from them.

    Attributes:
        is_remote: Another supervisor runs the child.
        scope: Cancelling this scope stops the child, wherever the child is in the scope tree.
        reprompted: Woken when the agent gets a new prompt, and when the child has its result.
    """

    is_remote: ClassVar[bool] = False

    def __init__(
        self,
        task: Task[object],
        origin: Origin,
        supervision: Supervision,
        parent: "ChildRecord | None" = None,
    ) -> None:
        self.id = origin.id
        self.task = task
        self.origin = origin
        self.parent = parent
        self.scope = trio.CancelScope()
        self.reprompted = Waiters()
        self.masking: ChildMasker = ChildMasker(
            supervision.runner_env,
            secret_sources(task, task.retries or origin.retries),
            parent.masking if parent else None,
        )
        TEXT_LOG.debug("child %s is asked %r", self.id, self.masking.masker.text(task.prompt))
        key = None if task.key is None else self.masking.masker.text(task.key)
        self.timeline = Timeline(self.id, origin.queued_at, events.Labels(key, origin.group))
        self.placement = Placement(origin.cwd, supervision.runtime)
        self.spending: Spending = Spending(
            None if self.is_remote else task.budget,
            supervision.ledgers,
            parent.spending if parent else None,
            self.stop,
        )
        self.output = Output(self.timeline, self.masking, self.spending)
        self._providers = supervision.providers
        self._on_wait: Callable[[ChildRecord], None] | None = None
        self._on_finish: list[Callable[[ChildRecord], object]] = []
        self.calls = ProviderUse(self._providers, route_of(task, origin.cwd))
        session = KeptSession(partial(supervision.choose_session_file, self.id))
        self.continuation = Continuation(task, session)
        self.retries = RetryPlan(task.retries or origin.retries)
        self.attempt = AttemptRecord(supervision.limits.overridden_by(task.timeouts), self.masking)

    @property
    def state(self) -> State:
        return self.timeline.state

    @property
    def result(self) -> Result[Any] | None:
        return self.timeline.result

    @property
    def cause(self) -> Cause | None:
        return self.attempt.cause

    @property
    def status(self) -> str:
        """A few words on what the child is doing, or its stop reason."""
        if self.result is not None:
            return self.result.stop_reason.value
        if self.cause is not None and self.state is not State.SETTLING:
            return "stopping"
        if self.calls.status is not None:
            return self.calls.status
        if self.state is State.QUEUED and self.retries.ended:
            return f"to be retried after {self.retries.ended[-1].stop_reason}"
        if self.attempt.deadlines.paused_for is not None and self.cause is None:
            return self.attempt.deadlines.paused_for
        return self.output.progress.status if self.state is State.RUNNING else self.state.value

    @property
    def has_checks(self) -> bool:
        """Whether anything stands between the agent's settling and the child's result."""
        task = self.task
        if task.worktree is not None and self.masking.masker.secrets:
            return True
        # A task that calls back may have subagents to wait for.
        return task.output_type is not None or is_verified(task) or calls_back(task)

    @property
    def may_be_reprompted(self) -> bool:
        """Whether a check, a wait or a retry may yet give a stopped agent another prompt."""
        if self.result is not None or self.scope.cancel_called:
            return False
        if self.cause is not None:
            return self.retries.calls_for_retry(self.cause)
        return self.has_checks or self.attempt.interruption is not None

    @property
    def may_wait_for_provider(self) -> bool:
        """Whether the child is allowed to wait, and would repeat no tool call afterwards."""
        can_go_on = self.continuation.is_kept or not self.output.has_run_tool
        return can_go_on and self.calls.may_wait and not self.retries.has_another_model

    def join_batch(self, membership: Membership) -> None:
        """Take what the child is stored under, which is not yet known when a step is spawned."""
        self.origin = attrs.evolve(self.origin, membership=membership)

    def take_over(
        self, earlier: EarlierChild, cwd: Path, worktree: Worktree | None, harness: str | None
    ) -> None:
        """Go on from an earlier child's work, in its folder unless the task names a folder."""
        self.continuation.take_over(earlier)
        if self.task.cwd is None:
            self.placement.note_resolved(cwd, None)
        task = self.task
        self.task = attrs.evolve(
            task, worktree=task.worktree or worktree, harness=task.harness or harness
        )
        self._choose_route()

    def task_for_attempt(self) -> Task[object]:
        """Return the task with absolute paths, and with the model for the next attempt."""
        cwd = self.placement.cwd
        return attrs.evolve(
            self.task,
            cwd=cwd,
            model=in_place_of(self.task.model, self.retries.fallback_model),
            images=[cwd / each if isinstance(each, Path) else each for each in self.task.images],
        )

    def begin_run(self, agent: AgentInbox, permissions: Permissions) -> None:
        """Note that an agent starts: the attempt's first, or another after a wait."""
        if self.retries.ended or self.attempt.has_begun:
            self.placement.note_exited(Exited(None))
            if self.continuation.is_in_progress:
                self.output.go_on()
            else:
                self.output.start_afresh()
        self.attempt.begin(agent, permissions)
        self.calls.begin_run()
        self.move(State.STARTING)

    def meet_refusal(self, cause: Cause) -> None:
        """Have the child wait for its provider if it may, and otherwise end the attempt."""
        if not self.attempt.is_agent_wanted:
            return
        is_passing = cause.provider_error is not None and cause.provider_error.kind in PASSING
        if is_passing and self.may_wait_for_provider:
            self.calls.note_awaited(self.calls.trouble)
            self.attempt.interrupt(cause)
            return
        if is_passing:
            self.calls.give_up()
        if self.state is State.RUNNING:
            self.settle(cause)
        else:
            self.attempt.decide(cause)

    def meet_trouble(self, trouble: Trouble) -> None:
        """Do `meet_refusal` for a call that is not made, since the provider would refuse it."""
        message = self.masking.masker.excerpt(trouble.message)
        answer = Answer(self.output.transcript.partial_output)
        self.meet_refusal(Cause(StopReason.MODEL_ERROR, message, None, answer, trouble.error))

    def step_back_to_wait(self) -> None:
        """Queue the child again, once the agent that the provider has interrupted is gone."""
        self.output.flush(self.attempt)
        self.continuation.go_on_after_wait()
        if self.state is not State.QUEUED:
            self.move(State.QUEUED)
        self.spending.go_on()
        if self._on_wait is not None:
            self._on_wait(self)

    def on_wait(self, callback: Callable[["ChildRecord"], None]) -> None:
        """Have `callback` called each time that the child gives up its slot for its provider."""
        self._on_wait = callback

    def announce_wait(self) -> None:
        self.observe(events.Activity(child_id=self.id, name="waiting_for_provider"))
        explanation = self.calls.explain_wait()
        if explanation is not None:
            self.observe(short_diagnostic(self.id, explanation))

    def end_attempt(self) -> float | None:
        """Close the attempt after its teardown.

        If a retry is due, queue the child again and return the seconds to wait.
        """
        if self.cause is None:
            self.cancel("parent")
        self.output.flush(self.attempt)
        self.calls.end_call()
        cause = self.cause
        assert cause is not None
        is_retried = self.retries.calls_for_retry(cause)
        if self.attempt.has_begun or not self.scope.cancel_called:
            self.retries.add(self.attempt.summary())
        if not is_retried:
            return None
        # A child that has been cancelled meanwhile is queued too. It has not failed for good, so it
        # ends as cancelled, and a resume runs it.
        self.attempt = AttemptRecord(self.attempt.deadlines.limits, self.masking)
        self._prepare_retry(cause)
        delay = self.retries.next_delay()
        LOG.info("child %s: %s, and a retry in %.1f s", self.id, cause.stop_reason, delay)
        text = f"attempt {len(self.retries.ended)} ended with {cause.stop_reason}: {cause.error}"
        self.observe(short_diagnostic(self.id, text))
        if self.state is not State.QUEUED:
            self.move(State.QUEUED)
        if self.retries.forbidden_by is not None:
            self.stop(self.retries.forbidden_by)
        self.spending.go_on()
        return delay

    def _prepare_retry(self, cause: Cause) -> None:
        """Choose the next attempt's provider, and whether that attempt goes on or starts afresh."""
        self._choose_route()
        changes = self.retries.ended[-1].changes if self.retries.ended else None
        changes = changes or self.continuation.on_top_of  # An attempt may have had no worktree yet.
        goes_on = self.continuation.is_kept and self.output.has_run_tool
        if self.task.worktree is not None:
            # Any other failure may be the work's own, which a new worktree leaves behind.
            is_refused = cause.provider_error is not None and cause.provider_error.kind != "other"
            goes_on = goes_on and is_refused and changes is not None and can_go_on_from(changes)
        if goes_on:
            self.continuation.go_on_after_failure(cause.error, changes)
        else:
            self.continuation.start_afresh()
            self.output.forget_tools()

    def _choose_route(self) -> None:
        route = route_of(self.task, self.origin.cwd, self.retries.fallback_model)
        if route != self.calls.route:
            self.calls = ProviderUse(self._providers, route)

    def move(self, state: State) -> None:
        self.timeline.move(state)
        if state is State.RUNNING:
            self.attempt.past_start.set()
            self.reprompted.wake_all()

    def settle(self, cause: Cause) -> None:
        """End the attempt with the agent's own outcome, unless another cause came first."""
        if self.cause is None:
            self.attempt.decide(cause)
            self.move(State.SETTLING)

    async def send(self, attempt: AttemptRecord, text: str, *, is_follow_up: bool) -> bool:
        """Give an attempt's agent a user's message. Return False unless that agent is running."""
        if not (attempt.is_agent_wanted and attempt.past_start.is_set()):
            return False
        unread = self.continuation.unread
        message = unread.add(text, "follow_up" if is_follow_up else "steering")
        was_taken = False
        try:
            was_taken = await attempt.send(text, is_follow_up=is_follow_up)
        finally:
            if not was_taken:
                unread.withdraw(message)
        return was_taken

    def reopen(self, complaint: str) -> bool:
        """Return whether the agent may be prompted again, with `complaint`, after a check."""
        self.spending.go_on()
        if self.cause is None:
            self.continuation.unread.add(complaint, "complaint")
            self.attempt.resume()
            self.output.restart_idle_timeout(self.attempt)
            self.reprompted.wake_all()
        return self.cause is None

    def pause_timeouts_for(self, why: str | None) -> None:
        """Pause the start and idle timeouts, or end the pause. `why` is shown as the status."""
        if why != self.attempt.deadlines.paused_for:
            self.attempt.deadlines.pause_for(why)
            name = (why or "going on").replace(" ", "_")
            self.observe(events.Activity(child_id=self.id, name=name))

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.MessageEnded):
            self.continuation.observe(event, self.masking.masker.text)
        self.output.observe(event, self.attempt, None if self.is_remote else self.calls)
        if self.parent is not None and isinstance(event, events.WithUsage):
            self.parent.count_subagent_usage(event.usage)

    def count_subagent_usage(self, usage: Usage) -> None:
        self.attempt.count_usage(usage)
        self.spending.count_subagent(usage)
        self.timeline.tell_watcher()
        if self.parent is not None:
            self.parent.count_subagent_usage(usage)

    def stop(self, cause: Cause) -> None:
        """End the child for good, with `cause` unless another cause came first."""
        self.retries.forbid(cause)
        self.attempt.decide(cause)
        self.scope.cancel()

    def cancel(self, initiator: str) -> None:
        self.stop(Cause.cancelled(initiator))

    def cancel_when_queued(self, initiator: str) -> None:
        """Cancel the child now if it is queued, and otherwise once it is queued for a retry."""
        self.retries.forbid(Cause.cancelled(initiator))
        if self.state is State.QUEUED:
            self.cancel(initiator)

    def cancel_unless_at_work(self, initiator: str) -> None:
        """Do `cancel_when_queued`, and also cancel a child that has only just taken a slot."""
        self.cancel_when_queued(initiator)
        if self.state is State.STARTING:
            self.cancel(initiator)

    def leave(self, initiator: str) -> None:
        """Apply the task's shutdown policy, because its caller or supervisor is leaving."""
        self.cancel(initiator)

    def on_finish(self, callback: Callable[["ChildRecord"], object]) -> None:
        """Have `callback` called once the child has its result. The latest callback is first."""
        self._on_finish.append(callback)

    def finish(self, result: Result[Any]) -> None:
        """Publish the child's one result."""
        self.attempt.release()
        self.reprompted.wake_all()
        tokens = result.usage.total_tokens
        cost = result.usage.cost
        LOG.info("child %s: %s, %d tokens, $%.4f", self.id, result.stop_reason, tokens, cost)
        TEXT_LOG.debug("child %s ends with %r", self.id, result.error or result.output)
        self._publish(result)

    def finish_as_stored(self, result: Result[Any]) -> None:
        """Publish the result that an earlier run has stored for the task of a queued child."""
        self.cancel("parent")  # This wakes all that wait for the child to start.
        self._publish(result)

    def _publish(self, result: Result[Any]) -> None:
        self.spending.end()
        self._on_wait = None
        self.timeline.finish(result)
        while self._on_finish:
            self._on_finish.pop()(self)

    async def note_result_taken(self) -> None:
        """Take note that the program has had the result, which only a detached child needs."""
