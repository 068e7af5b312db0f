"""Holding a child back while its provider is in trouble: before a start, and before each call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import trio
from trio.lowlevel import enable_ki_protection

from .._child.observers import announce_model_call
from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._limits.provider import SHORT_PAUSE
from .._values import events
from .._values.reports import Paused


async def wait_for_provider(child: ChildRecord, ticket: AdmissionTicket) -> None:
    """Return once the child may start an agent, or once the attempt has a cause to end."""
    attempt = child.attempt
    calls = child.calls
    if attempt.cause is not None or (attempt.interruption is None and calls.trouble is None):
        return
    with _ancestors_run_paused(child):
        if attempt.interruption is None:
            # A child that may wait gives up its slot even for a short pause, since a child on
            # another provider could use the slot.
            by = trio.current_time() + (0 if child.may_wait_for_provider else SHORT_PAUSE)
            trouble = await calls.wait_for_turn("start", by, child.announce_wait)
            if trouble is not None:
                child.meet_trouble(trouble)
        if attempt.interruption is not None and attempt.cause is None:
            await _wait_without_slot(child, ticket)


async def _wait_without_slot(child: ChildRecord, ticket: AdmissionTicket) -> None:
    calls = child.calls
    child.step_back_to_wait()
    child.announce_wait()
    ticket.step_aside()
    await trio.sleep(calls.own_pause)
    while True:
        trouble = await calls.wait_for_turn("start", calls.deadline, child.announce_wait)
        if trouble is None or not calls.may_wait:  # Replies to other children move the deadline.
            break
    child.attempt.end_interruption()
    if trouble is None:
        calls.note_awaited(None)
        child.observe(events.Activity(child_id=child.id, name="going_on"))
        await ticket.wait()
    else:
        child.meet_trouble(trouble)


class PausedAgent:
    """Lets one run's agent go on after each `Paused`, once the agent may.

    Args:
        saves: The conversation is written before each step, so that it outlasts a kill.
    """

    def __init__(self, child: ChildRecord, nursery: trio.Nursery, *, saves: bool) -> None:
        self._child = child
        self._nursery = nursery
        self._saves = saves

    def take(self, paused: Paused) -> None:
        child = self._child
        if paused.is_optional:
            if child.calls.trouble is None and not child.spending.is_forbidden:
                paused.proceed()
            return
        if paused.model is not None:
            child.calls.choose(paused.model)
            child.spending.go_on()
        if child.cause is not None:
            return
        if self._must_write or self._must_hold(paused):
            self._nursery.start_soon(self._proceed_later, paused)
        else:
            self._proceed(paused)

    @cached_property
    def _one_call_at_a_time(self) -> trio.StrictFIFOLock:
        return trio.StrictFIFOLock()

    @property
    def _must_write(self) -> bool:
        session = self._child.continuation.session
        return session.has_unwritten and (self._saves or session.should_leave_memory)

    def _must_hold(self, paused: Paused) -> bool:
        return paused.model is not None and not self._child.calls.may_call_now

    @enable_ki_protection
    async def _proceed_later(self, paused: Paused) -> None:
        child = self._child
        if self._must_write:
            with suppress(OSError):  # The lines stay in memory, and the next write tries again.
                await child.continuation.session.write()
        if self._must_hold(paused):
            async with self._one_call_at_a_time:
                with child.attempt.deadlines.all_paused(), _ancestors_run_paused(child):
                    trouble = await child.calls.wait_to_call(child.announce_wait)
            if trouble is not None:
                child.meet_trouble(trouble)
        if paused.model is not None:
            child.spending.go_on()
        if child.attempt.is_agent_wanted:
            self._proceed(paused)

    def _proceed(self, paused: Paused) -> None:
        if paused.model is not None:
            self._child.calls.begin_call()
            announce_model_call(self._child, paused.model)
        paused.proceed()


@contextmanager
def _ancestors_run_paused(child: ChildRecord) -> Iterator[None]:
    with ExitStack() as pauses:
        above = child.parent
        while above is not None:
            pauses.enter_context(above.attempt.deadlines.run_paused())
            above = above.parent
        yield
