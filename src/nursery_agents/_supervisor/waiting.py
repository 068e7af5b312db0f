"""Holding a child back while its provider is in trouble: before a start, and before each call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import trio
from trio.lowlevel import enable_ki_protection

from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._limits.provider import SHORT_PAUSE, Trouble
from .._values.reports import Paused


async def wait_for_provider(child: ChildRecord, ticket: AdmissionTicket) -> None:
    """Return once the child may start an agent, or once the attempt has a cause to end."""
    attempt = child.attempt
    calls = child.calls
    if attempt.cause is not None or (attempt.interruption is None and calls.trouble is None):
        return
    with _ancestors_run_paused(child):
        if attempt.interruption is None:
            soon = trio.current_time() + SHORT_PAUSE
            trouble = await calls.wait_for_turn("start", soon, child.announce_wait)
            if trouble is not None:
                child.meet_trouble(trouble)
        if attempt.interruption is not None and attempt.cause is None:
            await _wait_without_slot(child, ticket)


async def _wait_without_slot(child: ChildRecord, ticket: AdmissionTicket) -> None:
    calls = child.calls
    child.step_back_to_wait()
    child.announce_wait()
    ticket.step_aside()
    with calls.waiting_long():
        await trio.sleep(calls.own_pause)
        trouble = await calls.wait_for_turn("start", calls.deadline, child.announce_wait)
    child.attempt.end_interruption()
    if trouble is None:
        calls.note_awaited(None)
        child.timeline.tell_watcher()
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
        self._one_call_at_a_time = trio.StrictFIFOLock()

    def take(self, paused: Paused) -> None:
        child = self._child
        if paused.model is not None:
            child.spending.go_on()
        if child.cause is not None:
            return
        if self._must_write or (paused.model is not None and self._must_hold(paused.model)):
            self._nursery.start_soon(self._proceed_later, paused)
        else:
            self._proceed(paused)

    @property
    def _must_write(self) -> bool:
        session = self._child.continuation.session
        return session.has_unwritten and (self._saves or session.should_leave_memory)

    def _must_hold(self, model: str) -> bool:
        calls = self._child.calls
        provider = calls.choose(model)
        provider.throttle.end_call(calls)  # A call that kept a cache warm ends with no message.
        return provider.trouble is not None or not provider.throttle.has_room

    @enable_ki_protection
    async def _proceed_later(self, paused: Paused) -> None:
        child = self._child
        if self._must_write:
            with suppress(OSError):  # The lines stay in memory, and the next write tries again.
                await child.continuation.session.write()
        if paused.model is not None and self._must_hold(paused.model):
            async with self._one_call_at_a_time:
                # During a tool call the agent only keeps its cache warm, which is not worth a wait.
                if child.output.progress.is_in_tool and child.calls.trouble is not None:
                    return
                with child.attempt.deadlines.all_paused(), _ancestors_run_paused(child):
                    trouble = await self._wait_for_turn()
                if trouble is not None:
                    child.meet_trouble(trouble)
        if paused.model is not None:
            child.spending.go_on()
        if child.attempt.is_agent_wanted:
            self._proceed(paused)

    async def _wait_for_turn(self) -> Trouble | None:
        """Wait until the call may be made. Return the trouble if that would take long."""
        child = self._child
        calls = child.calls
        provider = calls.provider
        assert provider is not None
        while True:
            soon = trio.current_time() + SHORT_PAUSE
            trouble = await calls.wait_for_turn("call", soon, child.announce_wait)
            if provider.trouble is not None:  # Either the wait is long, or this call is the probe.
                return trouble
            await provider.throttle.wait_for_room()
            if provider.trouble is None:
                return None

    def _proceed(self, paused: Paused) -> None:
        if paused.model is not None:
            self._child.calls.begin_call()
        paused.proceed()


@contextmanager
def _ancestors_run_paused(child: ChildRecord) -> Iterator[None]:
    with ExitStack() as pauses:
        above = child.parent
        while above is not None:
            pauses.enter_context(above.attempt.deadlines.run_paused())
            above = above.parent
        yield
