"""All that the supervisor knows of one child. Nothing here waits."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, Protocol

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from . import events
from ._context import Independent
from ._deadline import Deadline
from ._lifecycle import State, StopReason, Transition, advance
from ._progress import Progress
from ._reports import Accepted, Exited, Failed, Reaped, Report, Resolved, Routed, Settled, Spawned
from ._result import Result
from ._streams import Broadcast
from ._task import Limits, Task, TaskRecord, record_task, session_file
from ._transcript import Transcript

_EXIT_CODES: Final = {State.CANCELLED: 130, State.TIMED_OUT: 124}


@attrs.frozen
class Cause:
    stop_reason: StopReason
    error: str | None
    cancelled_by: str | None = None
    answer: str | None = None  # Only an agent that settled has one.


@attrs.frozen
class Origin:
    """What `spawn` gave a child, which it keeps under any supervisor."""

    cwd: Path
    id: str = attrs.field(factory=lambda: secrets.token_hex(6))
    queued_at: float = attrs.field(factory=time.time)


class Listener(Protocol):
    async def steer(self, text: str) -> bool: ...
    async def follow_up(self, text: str) -> bool: ...


class ChildRecord:
    def __init__(
        self,
        task: Task[object],
        origin: Origin,
        limits: Limits,
        runtime: str,
        all_events: Broadcast,
    ) -> None:
        self.id = origin.id
        self.task = task
        self.cwd = origin.cwd
        self.limits = limits.overridden_by(task.timeouts)
        self.session = None if (file := session_file(task)) is None else str(file)
        self.agent_file: Path | None = None
        # A runner that knows nothing of these would drop an agent's limits, or a history.
        self.unresolved = task.agent is not None or not isinstance(task.context, Independent)
        self.runtime = runtime
        self.runtime_reason: str | None = None
        self.transitions: tuple[Transition, ...] = (Transition(State.QUEUED, origin.queued_at),)
        self.pid: int | None = None
        self.pid_start: int | None = None
        self.agent: Listener | None = None
        self.detaches = False  # It goes on when its caller or supervisor leaves.
        self.is_remote = False  # Another supervisor runs it, and this is a mirror.
        self.left_by: str | None = None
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
        # It gets each event, and None for other news.
        self.on_change: Callable[[events.Event | None], None] | None = None
        self._concluded = False
        self._exit = Exited(None)
        self._reaped = Reaped(0)
        self._retry_at = float("-inf")
        self._published: Counter[str] = Counter()
        self._announce_state()

    @property
    def state(self) -> State:
        return self.transitions[-1].state

    @property
    def status(self) -> str:
        if self.result is not None:
            return self.result.stop_reason.value
        if self.cause is not None and self.state is not State.SETTLING:
            return "stopping"
        return self.progress.status if self.state is State.RUNNING else self.state.value

    def task_record(self) -> TaskRecord:
        return record_task(self.task, self.cwd, self.limits, self.agent_file)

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
            self.past_start.set()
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

    def leave(self, initiator: str) -> None:
        """Apply the shutdown policy."""
        if self.detaches:
            self.left_by = self.left_by or initiator
            self.scope.cancel()
        else:
            self.cancel(initiator)

    @enable_ki_protection
    def report(self, report: Report) -> None:
        """Take a runner's report. Those made during teardown still add output and usage."""
        if self._concluded:
            return
        match report:
            case Routed():
                self.runtime, self.runtime_reason = report.runtime, report.reason
            case Resolved():
                self.unresolved = False
                self.cwd, self.agent_file = report.cwd or self.cwd, report.agent_file
                self.limits = self.limits.overridden_by(report.timeouts).overridden_by(
                    self.task.timeouts
                )
            case Spawned():
                self.pid, self.pid_start = report.pid, report.start
                if self.on_change is not None:
                    self.on_change(None)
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

    def conclude(self, cause: Cause | None = None) -> Result[Any]:
        """Make the result, once teardown is over. Nobody sees it before `finish`."""
        self._concluded = True
        cause, transcript = cause or self.cause, self.transcript
        assert cause is not None
        state = cause.stop_reason.state
        return Result(
            id=self.id,
            task=self.task_record(),
            state=state,
            stop_reason=cause.stop_reason,
            error=cause.error,
            output=transcript.partial_output if cause.answer is None else cause.answer,
            messages=transcript.messages,
            messages_dropped=transcript.dropped,
            usage=transcript.usage,
            model=transcript.model,
            context=self.task.context.mode,
            session=self.session,
            runtime=self.runtime,
            runtime_reason=self.runtime_reason,
            exit_code=_EXIT_CODES.get(state, self._exit.exit_code),
            stderr=self._exit.stderr,
            transitions=advance(self.transitions, state, time.time()),
            cancelled_by=cause.cancelled_by,
            leftovers=self._reaped.leftovers,
            survivors=self._reaped.survivors,
        )

    def finish(self, result: Result[Any]) -> None:
        self.result, self.transitions = result, result.transitions
        self.agent = None
        self.past_start.set()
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

    def state_change(
        self, transition: Transition, stop_reason: StopReason | None = None
    ) -> events.StateChanged:
        if transition.state.is_terminal and self.result is not None:
            stop_reason = self.result.stop_reason
        return events.StateChanged(
            child_id=self.id, at=transition.at, state=transition.state, stop_reason=stop_reason
        )

    def _announce_state(self) -> None:
        self._publish(self.state_change(self.transitions[-1]))

    def _publish(self, event: events.Event) -> None:
        self.last_event = event
        self.events.publish(event)
        if self.on_change is not None:
            self.on_change(event)
