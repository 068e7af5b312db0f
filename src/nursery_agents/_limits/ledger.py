"""Holding the children of a supervisor, or of a group, to one budget."""

from collections.abc import Callable, Mapping

from .._util.logging import LOG
from .._values.allowance import Allowance
from .._values.policies import Budget, limits_cost, limits_tokens, used_up
from .._values.usage import Usage, difference


class Ledger:
    """Counts what some children spend, and calls `on_used_up` once their budget is gone.

    Args:
        name: What a message calls the budget.

    Attributes:
        spent: All that counts against the budget.
        needs_price: The budget limits the cost, so every model must have a price.
        refusal: Why nothing more may be spent, or None while some of the budget is left.
    """

    def __init__(
        self, budget: Budget | None, on_used_up: Callable[[str], None], name: str = "the budget"
    ) -> None:
        self._name = name
        self.needs_price = limits_cost(budget)
        self.refusal: str | None = None
        self._budget = budget
        self._on_used_up = on_used_up
        self.spent = Usage()
        self._earlier: dict[str, Usage] = {}

    def add(self, usage: Usage) -> None:
        self.spent += usage
        part = used_up(self._budget, self.spent)
        if part is not None and self.refusal is None:
            self._refuse(f"{self._name} of {part}")

    @property
    def has_budget(self) -> bool:
        return self._budget is not None

    @property
    def left(self) -> Allowance:
        return Allowance.left_of(self._budget, self.spent)

    def set_aside(self, parts: int) -> Allowance:
        """Take one of `parts` equal shares of what is left, for a detached child that is let go."""
        share = self.left.share(parts)
        self.spent += share.as_usage()
        return share

    def restrict(self, allowance: Allowance) -> None:
        """Allow no more than `allowance` to be spent from now on."""
        if self.refusal is not None:
            return
        if allowance.is_used_up:
            self._refuse("the budget of the program that started it is used up")
        else:
            self._budget = self.left.within(allowance).as_budget(self.spent)
            self.needs_price = limits_cost(self._budget)

    @property
    def needs_tokens(self) -> bool:
        """Whether the budget limits the tokens, so that every agent must report its tokens."""
        return limits_tokens(self._budget)

    def add_earlier(self, spent: Mapping[str, Usage]) -> None:
        """Count the totals that earlier supervisors have spent, by the name of each supervisor.

        Several maps may report the same supervisor, so only the growth of its total is counted.
        """
        total = Usage()
        for owner, usage in spent.items():
            total += difference(usage, self._earlier.get(owner, Usage()))
            self._earlier[owner] = usage
        self.add(total)

    def _refuse(self, why: str) -> None:
        self.refusal = why
        LOG.warning("%s", why)
        self._on_used_up(why)
