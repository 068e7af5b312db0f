"""The limit, the priority and the budget that all open blocks of one group share."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import attrs
import trio

from .._limits.lanes import Lane
from .._limits.ledger import Ledger
from .._util.errors import require_count, require_optional
from .._values.policies import Budget
from .._values.usage import Usage


@attrs.frozen(kw_only=True)
class GroupLimits:
    """The arguments of `Supervisor.group` that hold for all blocks with the group's name."""

    limit: int | None
    budget: Budget | None
    priority: int

    def __attrs_post_init__(self) -> None:
        if self.limit is not None:
            require_count("limit", self.limit)
        require_optional("budget", self.budget, Budget)
        if isinstance(self.priority, bool) or not isinstance(self.priority, int):
            raise TypeError(f"priority must be an int, not {self.priority!r}")


class GroupAccount:
    """One group's place in the queue, and its spend.

    Args:
        known_spend: What this supervisor knows the group to have spent.
        on_used_up: Is called with the account once the budget is gone.
    """

    def __init__(
        self,
        name: str,
        limits: GroupLimits,
        known_spend: Usage,
        on_used_up: Callable[["GroupAccount", str], None],
    ) -> None:
        self.name = name
        self.limits = limits
        self.lane = Lane(limits.priority, limits.limit)
        budget_name = f"the group {name!r} has stopped: its budget"
        self.ledger = Ledger(limits.budget, partial(on_used_up, self), budget_name)
        self._known_spend = known_spend
        self._has_counted_earlier = False
        self._counting = trio.Lock()

    @property
    def spent(self) -> Usage:
        """All that the group is known to have spent."""
        return self.ledger.spent if self._has_counted_earlier else self._known_spend

    async def count_earlier(self, read_stored: Callable[[], Awaitable[Usage]] | None) -> None:
        """Count what the group spent before this account was opened. Only the first call counts."""
        async with self._counting:
            if not self._has_counted_earlier:
                stored = Usage() if read_stored is None else await read_stored()
                self._has_counted_earlier = True
                # The store lacks what it could not write.
                self.ledger.add(max(stored, self._known_spend, key=lambda usage: usage.turns))


class GroupAccounts:
    """The accounts of a supervisor's open groups."""

    def __init__(self, on_used_up: Callable[[GroupAccount, str], None], *, has_store: bool) -> None:
        self._on_used_up = on_used_up
        self._has_store = has_store
        self._open: dict[str, GroupAccount] = {}
        self._blocks: dict[str, int] = {}  # This is the number of open blocks, by name.
        self._spend_of_closed: dict[str, Usage] = {}

    def find(self, name: str | None) -> GroupAccount | None:
        return None if name is None else self._open.get(name)

    @contextmanager
    def open(self, name: str, limits: GroupLimits) -> Iterator[GroupAccount]:
        """Hold a group's account open. Raises `ValueError` if it is open with other limits."""
        if name not in self._open:
            known_spend = self._spend_of_closed.pop(name, Usage())
            self._open[name] = GroupAccount(name, limits, known_spend, self._on_used_up)
        account = self._open[name]
        if account.limits != limits:
            raise ValueError(
                f"the group {name!r} is already open with another limit, budget or priority. "
                "Blocks that are open at once share these, so give each block the same"
            )
        self._blocks[name] = self._blocks.get(name, 0) + 1
        try:
            yield account
        finally:
            self._blocks[name] -= 1
            if not self._blocks[name]:
                del self._blocks[name], self._open[name]
                if limits.budget is not None or not self._has_store:
                    self._spend_of_closed[name] = account.spent
