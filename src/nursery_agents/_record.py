"""All that the supervisor knows of one child. Nothing here waits."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from . import events
from ._deadline import Deadline
from ._lifecycle import State, StopReason, Transition, advance
from ._progress import Progress
from ._reports import Accepted, Exited, Failed, Reaped, Report, Settled, Spawned
from ._result import Result
from ._streams import Broadcast
from ._task import Limits, Task, record_task
from ._transcript import Transcript
from .runners import Agent

_EXIT_CODES: Final = {State.CANCELLED: 130, State.TIMED_OUT: 124}


@attrs.frozen
class Cause:
    stop_reason: StopReason
    error: str | None
    cancelled_by: str | None = None
    answer: str | None = None  # Only an agent that settled has one.


class ChildRecord:
    def __init__(
        self, task: Task[object], limits: Limits, runtime: str, all_events: Broadcast
    ) -> None:
        self.id = secrets.token_hex(6)
        self.task = task
        self.cwd = (task.cwd or Path()).absolute()
        self.limits = limits.overridden_by(task.timeouts)
        self.runtime = runtime
        self.transitions: tuple[Transition, ...] = (Transition(State.QUEUED, time.time()),)
        self.pid: int | None = None
        self.agent: Agent | None = None
        self.cause: Cause | None = None
        self.result: Result[Any] | None = None
        self.progress = Progress()
        self.transcript = Transcript()
        self.events = Broadcast(all_events)
        self.scope = trio.CancelScope()
        self.idle_deadline = Deadline()
        self.past_start = trio.Event()  # Running, or never going to.
        self.decided = trio.Event()
        self.finished = trio.Event()
        self.on_finish: list[Callable[[ChildRecord], None]] = []
        self._exit = Exited(None)
        self._reaped = Reaped(0)
        self._retry_at = float("-inf")
        self._published: Counter[str] = Counter()
        self._announce_state()

    @property
    def state(self) -> State:
        return self.transitions[-1].state

    def history(self) -> Iterator[events.Event]:
        """What a subscriber is told of the time before it came."""
        *earlier, latest = map(self._state_change, self.transitions)
        yield from earlier
        if not latest.state.is_terminal:
            yield latest
        if self._published:
            yield events.Missed(child_id=self.id, counts=dict(self._published))
        if latest.state.is_terminal:
            yield latest

    def move(self, state: State) -> None:
        self.transitions = advance(self.transitions, state, time.time())
        self._announce_state()

    def decide(self, cause: Cause) -> None:
        """Latch why the child ends. Only the first call counts."""
        if self.cause is None:
            self.cause = cause
            self.past_start.set()
            self.decided.set()

    def blame_runner(self, error: Exception) -> None:
        self.decide(Cause(StopReason.RUNNER_ERROR, f"the runner raised {error!r}"))

    def cancel(self, initiator: str) -> None:
        self.decide(Cause(StopReason.CANCELLED, f"cancelled by {initiator}", initiator))
        self.scope.cancel()

    @enable_ki_protection
    def report(self, report: Report) -> None:
        """Take a runner's report. Those made during teardown still add output and usage."""
        if self.result is not None:
            return
        match report:
            case Spawned():
                self.pid = report.pid
            case Accepted():
                self._accept()
            case Settled():
                self._accept()
                if self.cause is None:
                    answer = self.transcript.answer
                    self.decide(Cause(report.stop_reason, report.error, answer=answer))
                    self.move(State.SETTLING)
            case Failed():
                self.decide(Cause(report.stop_reason, report.error))
            case Exited():
                self._exit = report
                reason = StopReason.NONZERO_EXIT if report.exit_code else StopReason.EARLY_EXIT
                self.decide(Cause(reason, report.explanation))
            case Reaped():
                self._reaped = report
            case _:
                self._observe(report)

    def finish(self) -> None:
        """Make the result, once teardown is over."""
        assert self.cause is not None
        cause, transcript = self.cause, self.transcript
        state = cause.stop_reason.state
        self.transitions = advance(self.transitions, state, time.time())
        self.result = Result(
            id=self.id,
            task=record_task(self.task, self.cwd, self.limits),
            state=state,
            stop_reason=cause.stop_reason,
            error=cause.error,
            output=transcript.partial_output if cause.answer is None else cause.answer,
            messages=transcript.messages,
            messages_dropped=transcript.dropped,
            usage=transcript.usage,
            model=transcript.model,
            runtime=self.runtime,
            exit_code=_EXIT_CODES.get(state, self._exit.exit_code),
            stderr=self._exit.stderr,
            transitions=self.transitions,
            cancelled_by=cause.cancelled_by,
            leftovers=self._reaped.leftovers,
            survivors=self._reaped.survivors,
        )
        self.agent = None
        self._announce_state()
        self.events.end()
        self.finished.set()
        while self.on_finish:
            self.on_finish.pop()(self)

    @property
    def silence_limit(self) -> float:
        if self.limits.tool is not None and self.progress.running_tool:
            return self.limits.tool
        return self.limits.idle

    def _accept(self) -> None:
        if self.cause is None and self.state is State.STARTING:
            self.move(State.RUNNING)
            self.past_start.set()
            self._push_idle_deadline()

    def _observe(self, event: events.Event) -> None:
        self.progress.observe(event)
        self.transcript.observe(event)
        if isinstance(event, events.Retrying):
            self._retry_at = trio.current_time() + event.delay
        if not isinstance(event, events.Diagnostic):
            self._push_idle_deadline()
        self._published[event.type] += 1
        self._publish(event)

    def _push_idle_deadline(self) -> None:
        silent_from = max(trio.current_time(), self._retry_at)
        self.idle_deadline.move_to(silent_from + self.silence_limit)

    def _state_change(self, transition: Transition) -> events.StateChanged:
        ending = self.cause if transition.state.is_terminal else None
        return events.StateChanged(
            child_id=self.id,
            at=transition.at,
            state=transition.state,
            stop_reason=ending.stop_reason if ending else None,
        )

    def _announce_state(self) -> None:
        self._publish(self._state_change(self.transitions[-1]))

    def _publish(self, event: events.Event) -> None:
        self.last_event = event
        self.events.publish(event)
