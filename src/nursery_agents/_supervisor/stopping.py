"""Why a supervisor starts no more children, and telling its children and maps so."""

from collections.abc import Callable

from .._util.errors import SupervisorClosedError
from .._util.trio_run import require_trio
from .live_children import LiveChildren
from .map_results import Stop


class Stopping:
    """Passes a shutdown, a batch's cancellation or the budget's end on to children and maps.

    Attributes:
        shut_down_by: The initiator of the first shutdown.
    """

    def __init__(self, children: LiveChildren, explain_refusal: Callable[[], str | None]) -> None:
        self.shut_down_by: str | None = None
        self._children = children
        self._explain_refusal = explain_refusal
        self._budget_refusal: str | None = None
        self._maps: dict[Callable[[Stop], None], str | None] = {}  # Each comes with its batch.

    def shut_down(self, initiator: str) -> None:
        if self._children or self._maps:
            require_trio("shutdown()")
        self.shut_down_by = self.shut_down_by or initiator
        self._stop_maps()
        # Subagents come first. Otherwise the end of their parents would be their cause.
        for child in sorted(self._children, key=lambda child: -child.origin.ancestry.depth):
            child.leave(initiator)

    def cancel_batch(self, batch: str) -> None:
        """Stop the open maps of one batch, and cancel that batch's live children."""
        for stop_map, name in self._maps.items():
            if name == batch:
                stop_map(Stop("shutdown", "the batch was cancelled by the user"))
        for child in list(self._children):
            if child.origin.membership.batch == batch:
                child.cancel("user")

    def forbid_spending(self, why: str) -> None:
        self._budget_refusal = why
        self._stop_maps()
        for child in self._children:
            if child.spending.counts_for_supervisor:
                child.spending.forbid(why)

    def add_map(self, stop_map: Callable[[Stop], None], batch: str | None) -> None:
        """Have an open map stopped once no more children may start, which may be at once."""
        self._maps[stop_map] = batch
        self._stop_if_due(stop_map)

    def remove_map(self, stop_map: Callable[[Stop], None]) -> None:
        del self._maps[stop_map]

    def require_nursery(self) -> None:
        """Raise `SupervisorClosedError` if the nursery has closed. Live children hold it open."""
        if self._children.has_body_ended and not self._children:
            raise SupervisorClosedError("this supervisor's block has ended")
        refusal = self._explain_refusal()  # A test's override may have begun or ended.
        if refusal is not None:
            raise SupervisorClosedError(refusal)

    def require_open(self) -> None:
        self.require_nursery()
        if self.shut_down_by is not None:
            raise SupervisorClosedError("this supervisor has been shut down")

    def _stop_maps(self) -> None:
        for stop_map in self._maps:
            self._stop_if_due(stop_map)

    def _stop_if_due(self, stop_map: Callable[[Stop], None]) -> None:
        if self.shut_down_by is not None:
            stop_map(Stop("shutdown", f"shut down by {self.shut_down_by}"))
        elif self._budget_refusal is not None:
            stop_map(Stop("budget_exceeded", self._budget_refusal))
