"""The subagents of one attempt, and the slot that their parent lends them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final, Literal, NamedTuple

import trio

from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._values.permissions import Permissions
from .._values.task import Task, session_file

Wait = Literal["approval", "dialog", "tool", "check", "subagents", "slot"]
_FUNCTION_WAITS: Final[list[Wait]] = ["approval", "dialog", "tool", "check"]
# These waits pause the parent's start and idle timeouts, and are shown as its status.
_PAUSES: Final[dict[Wait, str]] = {
    "approval": "waiting for approval",
    "dialog": "waiting for an answer to a dialog",
    "subagents": "waiting for subagents",
    "slot": "waiting for a slot",
}


class SubagentGroup:
    """The subagents that live in the nursery of one attempt of `parent`.

    The parent lends its slot while its agent waits for subagents. It also lends the slot while the
    agent waits for a kind of user's function, such as a tool, that has started subagents. So the
    subagents get to run, in whatever way such a function waits for them.
    """

    def __init__(self, parent: ChildRecord, ticket: AdmissionTicket, nursery: trio.Nursery) -> None:
        self.parent = parent
        self.ticket = ticket
        self.nursery = nursery
        self._attempt = parent.attempt
        # For each subagent, these are the kinds of wait in which the parent may be waiting for it.
        self._members: dict[ChildRecord, list[Wait]] = {}
        self._waits: Counter[Wait] = Counter()
        self._waits_of_members: Counter[Wait] = Counter()
        self._attempt.on_decide(self._stop)

    @property
    def is_open(self) -> bool:
        """Whether subagents may join. A task that a function left behind may outlive the group."""
        return self._attempt.cause is None or self._waits.total() > 0

    def require_free_session(self, task: Task[object]) -> None:
        """Raise `ValueError` if an ancestor has the task's session, as both would wait for ever."""
        file = session_file(task)
        above: ChildRecord | None = self.parent
        while above is not None and file is not None:
            if session_file(above.task) == file:
                raise ValueError(
                    f"the session {file} is in use by child {above.id}, which would wait for this "
                    "task for ever. Fork that session, or use another"
                )
            above = above.parent

    def add(self, child: ChildRecord) -> None:
        """Take in a new subagent, and cancel it at once if the parent is already ending."""
        waits: list[Wait] = ["subagents"]
        if child.origin.ancestry.caller is None:  # A user's function has started the child.
            waits += [each for each in _FUNCTION_WAITS if self._waits[each]]
        self._members[child] = waits
        self._waits_of_members.update(waits)
        child.on_finish(self._forget)
        if self._attempt.cause is not None:
            child.cancel("parent")
        self._update()

    @contextmanager
    def waiting_for(self, what: Wait) -> Iterator[None]:
        """Mark the parent as waiting. Call `take_slot_back` before its agent goes on."""
        self._waits[what] += 1
        self._update()
        try:
            yield
        finally:
            self._waits[what] -= 1
            self._update()

    async def wait_for_all(self) -> None:
        while self._members:
            with self.waiting_for("subagents"):
                await next(iter(self._members)).timeline.finished.wait()

    async def take_slot_back(self) -> None:
        """Wait for the parent's slot, unless another of its calls still waits for subagents."""
        while self.ticket.has_lent and not self._lends:
            with self.waiting_for("slot"):
                await self.ticket.take_slot()

    @property
    def _lends(self) -> bool:
        return bool(self._waits & self._waits_of_members)

    def _update(self) -> None:
        """Lend the slot and pause the timeouts, or stop doing so, as the present waits require."""
        if self._attempt.cause is not None:
            return
        self.ticket.lend(self._lends)
        why = next((text for what, text in _PAUSES.items() if self._waits[what]), None)
        if why is None and self._lends:
            why = _PAUSES["subagents"]
        self.parent.pause_timeouts_for(why)

    def _forget(self, child: ChildRecord) -> None:
        self._waits_of_members.subtract(self._members.pop(child))
        self._update()

    def _stop(self) -> None:
        self.ticket.stop_waiting()
        for child in self._members:
            child.spending.go_on()  # If the budget is used up, that is the subagent's cause too.
            child.cancel("parent")


class CallOrigin(NamedTuple):
    """The child for which a user's function is running, and what the function's subagents may do.

    Attributes:
        group: The group that the function's subagents join.
        is_check: The function is the task's `verify`.
    """

    group: SubagentGroup
    permissions: Permissions
    is_check: bool = False


CurrentCall = ContextVar[CallOrigin | None]  # It is set while a user's function runs for a child.
