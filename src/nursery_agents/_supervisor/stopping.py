"""Why a supervisor starts no more children, and telling its children and open blocks so."""

from collections.abc import Callable

from .._util.errors import SupervisorClosedError
from .._util.trio_run import require_trio
from .group_accounts import GroupAccount
from .live_children import LiveChildren
from .map_results import Stop


class Stopping:
    """Passes a shutdown, a drain, a batch's cancellation or a budget's end on to those concerned.

    Attributes:
        shut_down_by: The initiator of the first shutdown.
    """

    def __init__(self, children: LiveChildren, explain_refusal: Callable[[], str | None]) -> None:
        self.shut_down_by: str | None = None
        self._children = children
        self._explain_refusal = explain_refusal
        self._budget_refusal: str | None = None
        self._is_draining = False
        # These stop the open groups, maps and merges. Each comes with the name of its batch.
        self._blocks: dict[Callable[[Stop], None], str | None] = {}

    def shut_down(self, initiator: str) -> None:
        if self._children or self._blocks:
            require_trio("shutdown()")
        self.shut_down_by = self.shut_down_by or initiator
        self._stop_blocks()
        # Subagents come first. Otherwise the end of their parents would be their cause.
        for child in sorted(self._children, key=lambda child: -child.origin.ancestry.depth):
            child.leave(initiator)

    def begin_drain(self) -> None:
        self._is_draining = True
        self._stop_blocks()

    def cancel_batch(self, batch: str) -> None:
        """Stop the open blocks of one batch, and cancel that batch's live children."""
        self._stop_batch(batch, Stop("shutdown", "the batch was cancelled by the user"))
        for child in list(self._children):
            if child.origin.membership.batch == batch:
                child.cancel("user")

    def forbid_spending(self, why: str) -> None:
        self._budget_refusal = why
        self._stop_blocks()
        for child in self._children:
            if child.spending.counts_for_supervisor:
                child.spending.forbid(why)

    def forbid_group(self, account: GroupAccount, why: str) -> None:
        """Stop one group, whose budget is used up."""
        self._stop_batch(account.name, Stop("budget_exceeded", why))
        for child in self._children:
            if account in self._children.grouping_of(child).accounts:
                child.spending.forbid(why)

    def add_block(self, stop: Callable[[Stop], None], batch: str | None) -> None:
        """Have an open block stopped once no more children may start, which may be at once."""
        self._blocks[stop] = batch
        self._stop_if_due(stop)

    def remove_block(self, stop: Callable[[Stop], None]) -> None:
        del self._blocks[stop]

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

    def _stop_batch(self, batch: str, why: Stop) -> None:
        for stop, name in self._blocks.items():
            if name == batch:
                stop(why)

    def _stop_blocks(self) -> None:
        for stop in self._blocks:
            self._stop_if_due(stop)

    def _stop_if_due(self, stop: Callable[[Stop], None]) -> None:
        if self.shut_down_by is not None:
            stop(Stop("shutdown", f"shut down by {self.shut_down_by}"))
        elif self._budget_refusal is not None:
            stop(Stop("budget_exceeded", self._budget_refusal))
        elif self._is_draining:
            stop(Stop("drain", "the supervisor is being drained"))
