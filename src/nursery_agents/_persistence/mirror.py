"""The local record of a child that another supervisor runs, kept in step with the store."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.origin import Origin, Supervision
from .._child.record import ChildRecord
from .._child.results import build_result
from .._util.errors import ChildFinishedError
from .._values import events
from .._values.allowance import Allowance
from .._values.lifecycle import EXIT_CODES, State, StopReason, Transition
from .._values.result import Result
from .._values.task import Task
from ..store import Store, StoreError
from ..store._watch import Follower, Page

ALLOW_COMMAND: Final = "allow"  # The text of this command is an `Allowance` as JSON.
_CANCEL_PATIENCE: Final = 60.0
_LEFT_RUNNING: Final = "it goes on under its own supervisor; attach to it for the result"


class RemoteRecord(ChildRecord):
    """The record of a detached or attached child, which goes on when this supervisor leaves.

    Attributes:
        left_by: The initiator that has let go of the child, if any has.
    """

    is_remote = True

    def __init__(
        self, task: Task[object], origin: Origin, supervision: Supervision, store: Store
    ) -> None:
        super().__init__(task, origin, supervision)
        self.left_by: str | None = None
        self._store = store
        self._is_mirrored = False
        self._has_unread_result = False

    @property
    def may_be_reprompted(self) -> bool:
        return not self._is_mirrored and super().may_be_reprompted

    def start_mirror(self) -> "Mirror":
        """Note that the other supervisor has the child, and return the means to follow it."""
        self._is_mirrored = True
        mirror = Mirror(self, self._store)
        self.attempt.mirror(mirror)
        return mirror

    def copy_move(self, transition: Transition) -> None:
        """Take a change of state that the other supervisor has made."""
        self.timeline.copy_move(transition)
        if transition.state is State.RUNNING:
            self.attempt.past_start.set()

    def leave(self, initiator: str) -> None:
        """Stop following the child, without cancelling the child."""
        self.left_by = self.left_by or initiator
        self.scope.cancel()

    def note_unread_result(self) -> None:
        """Note that the store spares this child from pruning until a program has had its result."""
        self._has_unread_result = True

    async def note_result_taken(self) -> None:
        if self._has_unread_result:
            await self._store._mark_read(self.id)


@enable_ki_protection
async def supervise_attached(child: RemoteRecord, mirror: "Mirror") -> None:
    """Follow a child from the store until it ends, or until this supervisor lets go of it."""
    try:
        with child.scope:
            await mirror.follow()
    finally:
        await mirror.finish(Allowance)


class Mirror:
    """Copies a child's log into its record, and sends commands to the child's supervisor."""

    def __init__(self, child: RemoteRecord, store: Store) -> None:
        self._child = child
        self._store = store
        self._follower = Follower(store.path, child.id)
        self._last_page: Page | None = None
        self._trouble: str | None = None

    async def steer(self, text: str) -> bool:
        return await self._send(self._store.steer, text)

    async def follow_up(self, text: str) -> bool:
        return await self._send(self._store.follow_up, text)

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        raise NotImplementedError("the supervisor that runs a child answers its questions")

    async def follow(self) -> None:
        """Read the log until the child has ended, or the store cannot be read."""
        try:
            while self._last_page is None:
                self._take(await self._follower.next_page())
        except StoreError as error:
            self._trouble = str(error)

    async def finish(self, take_share: Callable[[], Allowance]) -> None:
        """Pass on a cancellation or else a share of the budget, and then publish the result."""
        child = self._child
        with trio.move_on_after(_CANCEL_PATIENCE, shield=True) as scope:
            async with self._follower:
                if self._last_page is None and child.cause is not None:
                    await self._stop(child.cause)
                elif self._last_page is None:
                    await self._hand_over_share(take_share())
                if self._last_page is None:
                    with suppress(StoreError):
                        self._take(await self._follower.read())
        if self._last_page is not None and self._last_page.row.status.detached:
            child.note_unread_result()
        if scope.cancelled_caught:
            self._trouble = f"its supervisor did not end it within {_CANCEL_PATIENCE:g} s"
        child.finish(self._result())

    async def _hand_over_share(self, share: Allowance) -> None:
        if share != Allowance():
            with suppress(StoreError):  # The child still has the allowance that it began with.
                await self._allow(share)

    async def _stop(self, cause: Cause) -> None:
        try:
            if cause.stop_reason is StopReason.BUDGET_EXCEEDED:
                # With no allowance, the other supervisor ends the child for the same reason.
                await self._allow(Allowance(0, 0, 0))
                await self.follow()
            else:
                await self._store.cancel(self._child.id, cause.cancelled_by or cause.stop_reason)
        except StoreError as error:
            self._trouble = f"it could not be cancelled: {error}"

    async def _allow(self, allowance: Allowance) -> None:
        with suppress(ChildFinishedError):
            await self._store._send(self._child.id, ALLOW_COMMAND, json.dumps(allowance))

    def _result(self) -> Result[Any]:
        page = self._last_page
        if page is None:
            return self._from_the_log(Cause(StopReason.DETACHED, self._trouble or _LEFT_RUNNING))
        if page.result is not None:
            return page.result
        status = page.row.status
        assert status.stop_reason is not None
        error = None if status.state is State.COMPLETED else status.summary
        ending = Transition(status.state, status.last_event_at)
        # A later version may have stored an unknown stop reason, so the state is copied as well.
        return attrs.evolve(
            self._from_the_log(Cause(StopReason.DETACHED, error)),
            state=status.state,
            stop_reason=status.stop_reason,
            exit_code=EXIT_CODES.get(status.state),
            transitions=(*self._child.timeline.transitions, ending),
            usage=status.usage,
            store_error="its own supervisor stored no result",
        )

    def _from_the_log(self, cause: Cause) -> Result[Any]:
        """Build a result from the log, which has only the text of each message."""
        result = build_result(self._child, cause)
        dropped = result.messages_dropped + len(result.messages)
        return attrs.evolve(result, messages=(), messages_dropped=dropped)

    def _take(self, page: Page) -> None:
        child = self._child
        status = page.row.status
        child.placement.note_remote(Path(status.cwd), status.runtime, status.pid)
        child.spending.copy_subagent_usage(status.subagent_usage)
        for event in page.events:
            if not isinstance(event, events.StateChanged):
                child.observe(event)
            elif event.state.is_terminal:
                for transition in status.transitions:  # The log may have lost its last part.
                    self._move(transition)
                self._last_page = page
            else:
                self._move(Transition(event.state, event.at))

    def _move(self, transition: Transition) -> None:
        if not transition.state.is_terminal and transition not in self._child.timeline.transitions:
            self._child.copy_move(transition)

    async def _send(self, send: Callable[[str, str], Awaitable[None]], text: str) -> bool:
        try:
            await send(self._child.id, text)
        except ChildFinishedError:
            return False
        return True
