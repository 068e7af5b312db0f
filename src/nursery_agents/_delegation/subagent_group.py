"""The children of one attempt's own nursery, and what it lends them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, Literal, NamedTuple

import trio

from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._values.permissions import Permissions
from .._values.task import Task, session_file

Wait = Literal["approval", "dialog", "tool", "check", "subagents", "slot"]
_FUNCTIONS: Final[list[Wait]] = ["approval", "dialog", "tool", "check"]
_EXCUSES: Final[dict[Wait, str]] = {
    "approval": "waiting for approval",
    "dialog": "waiting for an answer to a dialog",
    "subagents": "waiting for subagents",
    "slot": "waiting for a slot",
}


class SubagentGroup:
    """Its slot is lent while the agent waits for subagents, or for a kind of function that has
    started some. So however such a function waits for them, they get to run.
    """

    def __init__(self, parent: ChildRecord, place: AdmissionTicket, nursery: trio.Nursery) -> None:
        self.parent = parent
        self.place = place
        self.nursery = nursery
        self._attempt = parent.attempt
        self._members: dict[ChildRecord, list[Wait]] = {}  # With the waits that may be for each.
        self._waits: Counter[Wait] = Counter()
        self._awaited: Counter[Wait] = Counter()
        self._attempt.on_decide.append(self._stop)

    @property
    def is_open(self) -> bool:
        """A task that a function left behind may still know of a family that is no more."""
        return self._attempt.cause is None or self._waits.total() > 0

    def require_free_session(self, task: Task[object]) -> None:
        above: ChildRecord | None = self.parent
        while above is not None and (file := session_file(task)) is not None:
            if above.session == str(file):
                raise ValueError(
                    f"the session {file} is in use by child {above.id}, which would wait for this "
                    "task for ever. Fork that session, or use another"
                )
            above = above.parent

    def adopt(self, child: ChildRecord) -> None:
        functions = [] if child.descent.caller else [w for w in _FUNCTIONS if self._waits[w]]
        self._members[child] = ["subagents", *functions]
        self._awaited.update(self._members[child])
        child.on_finish.append(self._forget)
        if self._attempt.cause is not None:
            child.cancel("parent")
        self._update()

    @contextmanager
    def waiting_for(self, what: Wait) -> Iterator[None]:
        """Afterwards, `take_slot_back` before the agent goes on."""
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
                await next(iter(self._members)).finished.wait()

    async def take_slot_back(self) -> None:
        """Unless another of its calls still waits, which then does this in its turn."""
        while self.place.has_lent and not self._lends:
            with self.waiting_for("slot"):
                await self.place.take_slot()

    @property
    def _lends(self) -> bool:
        return bool(self._waits & self._awaited)

    def _update(self) -> None:
        if self._attempt.cause is not None:
            return
        self.place.lend(self._lends)
        excuse = next((text for what, text in _EXCUSES.items() if self._waits[what]), None)
        self.parent.excuse(_EXCUSES["subagents"] if self._lends and not excuse else excuse)

    def _forget(self, child: ChildRecord) -> None:
        self._awaited.subtract(self._members.pop(child))
        self._update()

    def _stop(self) -> None:
        self.place.stop_waiting()
        for child in self._members:
            child.spending.go_on()  # If the budget is used up, that is its cause too.
            child.cancel("parent")


class CallOrigin(NamedTuple):
    """The child whose function is running, and what the children that this starts may do."""

    family: SubagentGroup
    permissions: Permissions
    is_check: bool = False
