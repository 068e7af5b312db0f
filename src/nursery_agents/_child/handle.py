"""The caller's handle on a child."""

import math
from collections.abc import Mapping
from typing import Generic, Self, cast

import trio
from trio.lowlevel import enable_ki_protection

from .._util.errors import ChildFinishedError, require_text
from .._util.public import public_in
from .._util.scopes import protected_exit
from .._util.trio_run import require_trio
from .._values.lifecycle import State, Transition
from .._values.result import Result
from .._values.task import AnswerT, Task
from .._values.usage import Usage
from .progress import ToolCall
from .record import ChildRecord
from .streams import DEFAULT_BUFFER_BYTES, EventStream


@public_in("nursery_agents")
class Child(Generic[AnswerT]):
    """A child of a supervisor, as `Supervisor.spawn` returns it.

    `async with child:` ties the child to a block. Leaving the block cancels the child and waits
    for its teardown, or lets go of a child that is detached or attached.

    Everything here stays readable after the child, or its supervisor, has ended.
    """

    def __init__(self, record: ChildRecord) -> None:
        self._record = record

    def __repr__(self) -> str:
        return f"<Child {self.id} {self.state}>"

    @property
    def id(self) -> str:
        """The child's name in events, results and the store.

        A group's step that gets a stored result has that result's id from then on.
        """
        return (self._record.result or self._record).id

    @property
    def task(self) -> Task[AnswerT]:
        """The task as it runs. A subagent's has all that the subagent inherits."""
        return cast("Task[AnswerT]", self._record.task)

    @property
    def state(self) -> State:
        """The state that the child is in now."""
        return self._record.state

    @property
    def transitions(self) -> tuple[Transition, ...]:
        """Each state that the child has entered, with the time, oldest first."""
        return self._record.timeline.transitions

    @property
    def pid(self) -> int | None:
        """The id of the child's process, also after its end. None before the spawn."""
        return self._record.placement.pid

    @property
    def result(self) -> Result[AnswerT] | None:
        """None until the child has ended and been torn down."""
        return self._record.result

    @property
    def usage(self) -> Usage:
        """What the child has used so far, over all attempts and with its subagents."""
        return (self._record.result or self._record.spending).usage

    @property
    def parent(self) -> str | None:
        """The id of the child from whose tool or callback this child was started."""
        return self._record.parent.id if self._record.parent else None

    @property
    def status(self) -> str:
        """A few words on what the child is doing, or its stop reason once it has ended."""
        return self._record.status

    @property
    def preview(self) -> str:
        """The last 2,000 characters of the latest text that the model wrote."""
        return self._record.output.progress.preview

    @property
    def tool_calls(self) -> Mapping[str, ToolCall]:
        """A snapshot of the child's latest 256 tool calls by id, oldest first."""
        return dict(self._record.output.progress.tool_calls)

    @property
    def last_event_type(self) -> str:
        """The `type` of the latest event."""
        return self._record.timeline.last_event.type

    @property
    def last_event_at(self) -> float:
        """The time of the latest event, in seconds since the epoch."""
        return self._record.timeline.last_event.at

    @enable_ki_protection
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        """Subscribe from now on, after a replay of the state changes so far.

        The stream ends with the terminal state, by when `result` is set.
        """
        return self._record.timeline.subscribe(buffer_bytes)

    @enable_ki_protection
    def cancel(self, initiator: str = "user") -> None:
        """Stop the child, unless it is already ending. `wait()` waits for the teardown.

        This method may be called more than once.
        """
        require_text("initiator", initiator)
        if self.result is None:
            require_trio("cancel()")
            self._record.cancel(initiator)

    async def wait(self) -> Result[AnswerT]:
        """Wait for the result. Cancelling this only stops the waiting."""
        await self._record.timeline.finished.wait()
        await self._record.note_result_taken()
        assert self._record.result is not None
        return self._record.result

    async def steer(self, text: str) -> None:
        """Give the agent `text` before its next model call. Waits until the child runs.

        During a check, a retry or a long wait, this call waits to learn whether the agent goes on.
        If the call is cancelled, the agent may or may not get the text.

        Raises:
            ChildFinishedError: The child settled or was stopped first.
        """
        await self._send(text, follow_up=False)

    async def follow_up(self, text: str) -> None:
        """Like `steer`, but the agent gets `text` only when it would otherwise stop."""
        await self._send(text, follow_up=True)

    @enable_ki_protection
    async def _send(self, text: str, *, follow_up: bool) -> None:
        require_text("the message", text)
        record = self._record
        while True:
            attempt = record.attempt
            await attempt.past_start.wait()
            rest = attempt.at_rest
            if await record.send(attempt, text, is_follow_up=follow_up):
                return
            # A wait that has ended meanwhile is followed by another start.
            if record.attempt is attempt and attempt.past_start.is_set():
                if not record.may_be_reprompted:
                    raise ChildFinishedError(
                        f"child {self.id} takes no more messages ({self.status})"
                    )
                if attempt.at_rest is rest:
                    await record.reprompted.wait()

    async def __aenter__(self) -> Self:
        return self

    @protected_exit
    async def __aexit__(self, *exc_info: object) -> None:
        await stop_and_wait([self._record])


async def run_to_result(child: Child[AnswerT]) -> Result[AnswerT]:
    """Wait for a new child's result. A cancellation ends the child, and waits for its teardown."""
    async with child:
        return await child.wait()


async def stop_and_wait(records: list[ChildRecord]) -> None:
    """End children whose caller is leaving. The wait is shielded; the ladder bounds it."""
    if trio.current_effective_deadline() == -math.inf:
        # The same cancellation may have reached the children, and is then their first cause.
        await trio.lowlevel.cancel_shielded_checkpoint()
    for record in records:
        record.leave("caller")
    interrupt = None
    with trio.CancelScope(shield=True):
        for record in records:
            while not record.timeline.finished.is_set():
                try:
                    await record.timeline.finished.wait()
                except KeyboardInterrupt as error:  # Ctrl-C goes through shields.
                    interrupt = error
    if interrupt is not None:
        raise interrupt
