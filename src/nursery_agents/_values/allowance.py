"""What is left of a budget, in a form that a detached child can take along."""

import math
from typing import NamedTuple, Self

from .policies import Budget
from .usage import Usage


class Allowance(NamedTuple):
    """The dollars, tokens and turns that may still be spent.

    Each part may be 0 or less, and is infinite where there is no limit.
    """

    cost: float = math.inf
    tokens: float = math.inf
    turns: float = math.inf

    @classmethod
    def left_of(cls, budget: Budget | None, spent: Usage) -> Self:
        """Return what remains of `budget` after `spent`."""
        budget = budget or Budget()
        return cls(
            (budget.cost or math.inf) - spent.cost,
            (budget.tokens or math.inf) - spent.total_tokens,
            (budget.turns or math.inf) - spent.turns,
        )

    @property
    def is_used_up(self) -> bool:
        return min(self) <= 0

    def within(self, other: "Allowance") -> "Allowance":
        """Return the smaller value of each part."""
        return Allowance(*map(min, self, other))

    def share(self, parts: int) -> "Allowance":
        """Return one of `parts` equal shares, with its tokens and turns rounded up."""
        cost, *counts = (amount / parts for amount in self)
        return Allowance(cost, *(n if math.isinf(n) else math.ceil(n) for n in counts))

    def as_usage(self) -> Usage:
        """Return the usage that would use up each limited part of this allowance."""
        cost, tokens, turns = (0 if math.isinf(amount) else max(amount, 0) for amount in self)
        return Usage(cost=cost, input_tokens=int(tokens), turns=int(turns))

    def as_budget(self, spent: Usage) -> Budget:
        """Return the budget that leaves this allowance after `spent`. No part may be used up."""
        total = spent + self.as_usage()
        return Budget(
            cost=None if math.isinf(self.cost) else total.cost,
            tokens=None if math.isinf(self.tokens) else total.total_tokens,
            turns=None if math.isinf(self.turns) else total.turns,
        )
