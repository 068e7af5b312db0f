"""Children that another supervisor runs: handing one over, and mirroring it from the store."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.attempt import Cause
from .._child.record import ChildRecord, Origin
from .._limits.admission import AdmissionTicket
from .._util.errors import ChildFinishedError
from .._values import events
from .._values.allowance import Allowance
from .._values.lifecycle import State, StopReason, Transition
from .._values.result import Result
from .._values.task import Task, has_functions
from .._values.timeouts import Limits
from .._values.usage import difference
from ..process import daemon
from ..runners import ChildRunner
from ..store import Store, StoreError
from ..store._watch import Follower, Page
from .journal import Journal

ALLOW_COMMAND: Final = "allow"  # Its text is an `Allowance` as JSON.
_CANCEL_PATIENCE: Final = 60.0
_LEFT_RUNNING: Final = "it goes on under its own supervisor; attach to it for the result"


@attrs.frozen
class Order:
    """All that a child's own supervisor is told."""

    task: Task[Any]
    origin: Origin
    limits: Limits
    runner: ChildRunner
    store: Path
    max_concurrency: int  # For it and its subagents.
    allowance: Allowance = attrs.field(factory=Allowance)


@attrs.frozen
class Handover:
    """What a detached child needs of the supervisor that starts it.

    Attributes:
        budget_left: Gives what the child may spend, at the moment that it is handed over.
        take_share: Gives what it may still spend, at the moment that it is let go.
    """

    order: Order
    journal: Journal
    on_handed_over: Callable[[ChildRecord], None]
    budget_left: Callable[[], Allowance]
    take_share: Callable[[ChildRecord], Allowance]


def runner_to_hand_over(task: Task[Any], runner: ChildRunner) -> ChildRunner:
    """Raises `ValueError` if either has Python code that cannot follow the child."""
    if (twin := runner._for_another_process()) is None:
        cure = f"The runner {runner.name!r} is such code. Use SubprocessRunner"
    elif callable(task.verify) or not isinstance(task.output_type, Mapping | None):
        cure = "Give verify as a command, and output_type as a JSON Schema"
    elif has_functions(task):
        cure = "It takes no Python tool, approve or on_dialog"
    else:
        return twin
    raise ValueError(
        "a detached child runs in another process, where this one's Python code cannot follow it. "
        + cure
    )


@enable_ki_protection
async def supervise_detached(
    child: ChildRecord, place: AdmissionTicket, handover: Handover
) -> None:
    """The child keeps its place here for as long as it is mirrored."""
    journal = handover.journal
    mirror = Mirror(child, journal.store)
    try:
        with place:
            try:
                with child.scope:
                    # A shutdown right after `spawn` finds it on its way, and lets it go.
                    with trio.CancelScope(shield=place.is_free):
                        await place.wait()
                        with trio.CancelScope(shield=True):
                            await _hand_over(child, handover)
                    if child.is_remote:
                        handover.on_handed_over(child)
                        await mirror.follow()
            finally:
                if child.is_remote:
                    await mirror.finish(partial(handover.take_share, child))
    finally:
        if not child.is_remote:
            child.cancel(child.left_by or "parent")
            child.finish(await journal.commit(child, child.conclude()))


@enable_ki_protection
async def supervise_attached(child: ChildRecord, store: Store) -> None:
    mirror = Mirror(child, store)
    try:
        with child.scope:
            await mirror.follow()
    finally:
        await mirror.finish(Allowance)


async def _hand_over(child: ChildRecord, handover: Handover) -> None:
    journal = handover.journal
    # From here on only one of the two writes its record.
    if (error := await journal.flush(child)) is not None:
        error = f"a detached child needs its store, {journal.store.path}: {error}"
        child.decide(Cause(StopReason.SPAWN_ERROR, error))
    if child.cause is not None:
        return
    order = attrs.evolve(handover.order, allowance=handover.budget_left())
    try:
        await daemon.start("nursery_agents._supervisor.detached_main", order)
    except OSError as failure:
        child.decide(Cause(StopReason.SPAWN_ERROR, f"could not start its supervisor: {failure}"))
    else:
        journal.forget(child)
        child.is_remote = True


class Mirror:
    """Keeps a record in step with the store, and passes on what is asked of its child."""

    def __init__(self, child: ChildRecord, store: Store) -> None:
        self._child = child
        self._store = store
        self._follower = Follower(store.path, child.id)
        self._last_page: Page | None = None
        self._trouble: str | None = None

    async def steer(self, text: str) -> bool:
        return await self._send(self._store.steer, text)

    async def follow_up(self, text: str) -> bool:
        return await self._send(self._store.follow_up, text)

    async def follow(self) -> None:
        """Until the child has ended, or the store cannot be read."""
        self._child.attempt.agent = self
        try:
            while self._last_page is None:
                self._take(await self._follower.next_page())
        except StoreError as error:
            self._trouble = str(error)

    async def finish(self, take_share: Callable[[], Allowance]) -> None:
        """Pass on a cancellation or else a share of the budget, and give the record its result."""
        child = self._child
        with trio.move_on_after(_CANCEL_PATIENCE, shield=True) as scope:
            async with self._follower:
                if self._last_page is None and child.cause is not None:
                    await self._stop(child.cause)
                elif self._last_page is None and (share := take_share()) != Allowance():
                    with suppress(StoreError):  # It still has the allowance that it began with.
                        await self._allow(share)
                if self._last_page is None:
                    with suppress(StoreError):
                        self._take(await self._follower.read())
        if self._last_page is not None and self._last_page.row.status.detached:
            child.mark_read = partial(self._store._mark_read, child.id)
        if scope.cancelled_caught:
            self._trouble = f"its supervisor did not end it within {_CANCEL_PATIENCE:g} s"
        child.finish(self._result())

    async def _stop(self, cause: Cause) -> None:
        try:
            if cause.stop_reason is StopReason.BUDGET_EXCEEDED:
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
        child, page = self._child, self._last_page
        if page is None:
            return self._from_the_log(Cause(StopReason.DETACHED, self._trouble or _LEFT_RUNNING))
        if page.result is not None:
            return page.result
        status = page.row.status
        assert status.stop_reason is not None
        error = None if status.state is State.COMPLETED else status.summary
        return attrs.evolve(
            self._from_the_log(Cause(status.stop_reason, error)),
            transitions=(*child.transitions, Transition(status.state, status.last_event_at)),
            usage=status.usage,
            store_error="its own supervisor stored no result",
        )

    def _from_the_log(self, cause: Cause) -> Result[Any]:
        """The log has the messages' text, and not the messages."""
        result = self._child.conclude(cause)
        dropped = result.messages_dropped + len(result.messages)
        return attrs.evolve(result, messages=(), messages_dropped=dropped)

    def _take(self, page: Page) -> None:
        child, status = self._child, page.row.status
        child.pid, child.cwd, child.runtime = status.pid, Path(status.cwd), status.runtime
        more = difference(status.subagent_usage, child.subagent_usage)
        child.subagent_usage = status.subagent_usage
        if child.spending.on_spend is not None:
            child.spending.on_spend(more)
        for event in page.events:
            if not isinstance(event, events.StateChanged):
                child.report(event)
            elif event.state.is_terminal:
                for transition in status.transitions:  # The log may have lost its last part.
                    self._move(transition)
                self._last_page = page
            else:
                self._move(Transition(event.state, event.at))

    def _move(self, transition: Transition) -> None:
        if not transition.state.is_terminal and transition not in self._child.transitions:
            self._child.move(transition.state, transition.at)

    async def _send(self, send: Callable[[str, str], Awaitable[None]], text: str) -> bool:
        try:
            await send(self._child.id, text)
        except ChildFinishedError:
            return False
        return True
