"""A supervisor's budget."""

from collections.abc import Callable, Mapping

from .._util.logging import LOG
from .._values.allowance import Allowance
from .._values.policies import Budget, limits_cost, used_up
from .._values.usage import Usage, difference


class Ledger:
    """Counts what is spent, and calls `on_used_up` once.

    Attributes:
        refusal: Why nothing more may be spent.
    """

    def __init__(self, budget: Budget | None, on_used_up: Callable[[str], None]) -> None:
        self.needs_price = limits_cost(budget)
        self.refusal: str | None = None
        self._budget = budget
        self._on_used_up = on_used_up
        self._spent = Usage()
        self._earlier: dict[str, Usage] = {}

    def add(self, usage: Usage) -> None:
        if self._budget is None or self.refusal is not None:
            return
        self._spent += usage
        if (part := used_up(self._budget, self._spent)) is not None:
            self._refuse(f"the budget of {part}")

    @property
    def left(self) -> Allowance:
        return Allowance.left_of(self._budget, self._spent)

    def set_aside(self, parts: int) -> Allowance:
        """Take one of `parts` equal shares of what is left, for a child that goes on elsewhere."""
        share = self.left.share(parts)
        self._spent += share.as_usage()
        return share

    def restrict(self, allowance: Allowance) -> None:
        """Allow no more than this from now on."""
        if allowance.is_used_up and self.refusal is None:
            self._refuse("the budget of the program that started it is used up")
        elif self.refusal is None:
            self._budget = self.left.within(allowance).as_budget(self._spent)
            self.needs_price = limits_cost(self._budget)

    def _refuse(self, why: str) -> None:
        self.refusal = why
        LOG.warning("%s", why)
        self._on_used_up(why)

    def add_earlier(self, spent: Mapping[str, Usage]) -> None:
        """Count what other supervisors have spent, by their names. Each call is counted once."""
        total = Usage()
        for owner, usage in spent.items():
            total += difference(usage, self._earlier.get(owner, Usage()))
            self._earlier[owner] = usage
        self.add(total)
