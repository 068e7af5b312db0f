"""What a child has spent, and when it has to stop because a budget is gone."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Final

import attrs

from .._limits.ledger import Ledger
from .._tools.answers import ANSWER_TOOL
from .._values import events
from .._values.allowance import Allowance
from .._values.lifecycle import StopReason
from .._values.policies import Budget, limits_cost, limits_tokens, used_up
from .._values.refusals import explain_no_price, is_reply
from .._values.usage import NO_USAGE, Usage, difference
from .cause import Cause

_PART_OF_A_CALL: Final = (events.TextDelta, events.ThinkingDelta, events.Retrying)


class Spending:
    """One child's usage, held to its task's budget, which also covers its subagents.

    A child that has just had a reply is stopped only if it goes on, because that reply may be its
    answer, which is paid for.

    Attributes:
        needs_price: The child, an ancestor or the supervisor has a budget of cost.
    """

    def __init__(
        self,
        budget: Budget | None,
        ledgers: tuple[Ledger, ...],
        parent: "Spending | None",
        stop: Callable[[Cause], None],
    ) -> None:
        self.needs_price: bool = limits_cost(budget) or any(each.needs_price for each in ledgers)
        self.subagent_usage = NO_USAGE
        self._own_usage = NO_USAGE
        self._budget = budget
        self._ledgers = ledgers
        self._parent = parent
        self._subagents: set[Spending] | None = None
        self._stop_child: Callable[[Cause], None] | None = stop
        self._set_aside = NO_USAGE  # This is for the detached children that the child has started.
        self._may_be_done = False
        self._refusal: str | None = None
        if parent is not None:
            self.needs_price |= parent.needs_price
            parent.add_subagent(self)

    @property
    def usage(self) -> Usage:
        """The sum over all attempts and subagents."""
        return self._own_usage + self.subagent_usage

    @property
    def counts_for_supervisor(self) -> bool:
        return bool(self._ledgers)

    @property
    def is_forbidden(self) -> bool:
        """Whether a budget allows no further call."""
        return self._refusal is not None

    def add_subagent(self, subagent: "Spending") -> None:
        if self._subagents is None:
            self._subagents = set()
        self._subagents.add(subagent)

    def remove_subagent(self, subagent: "Spending") -> None:
        assert self._subagents is not None
        self._subagents.remove(subagent)

    def end(self) -> None:
        """Note that the child has its result, and so has nothing left to stop."""
        self._stop_child = None
        if self._parent is not None:
            self._parent.remove_subagent(self)

    def complete_budget(self, default: Budget | None) -> None:
        """Take from `default` the parts that the task's own budget leaves open."""
        if default is not None:
            own = attrs.asdict(self._budget or Budget(), filter=lambda _, part: part is not None)
            self._budget = attrs.evolve(default, **own)
            self.needs_price |= limits_cost(self._budget)

    def count(self, usage: Usage) -> None:
        """Add the child's own usage. `enforce` then acts on the event that had that usage."""
        self._own_usage += usage

    def count_subagent(self, usage: Usage) -> None:
        self.subagent_usage += usage
        self._check_budget()

    def copy_subagent_usage(self, total: Usage) -> None:
        """Take the subagents' total from the other supervisor that runs the child."""
        more = difference(total, self.subagent_usage)
        self.subagent_usage = total
        self._count_in_ledgers(more)

    def enforce(self, event: events.Event) -> None:
        """Stop the child if the event shows that it goes on past a budget, or with no count."""
        if self._may_be_done and _leads_to_a_call(event):
            self.go_on()
        if not isinstance(event, events.WithUsage):
            return
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._may_be_done = True
            # A message before the last of its turn passes for billed, as its count may come later.
            if is_reply(event) and not event.is_cost_billed:
                self._require_counts(event)
        self._check_budget()
        self._count_in_ledgers(event.usage)

    def forbid(self, why: str) -> None:
        """Allow the child and its subagents no further call of the model."""
        self._refusal = self._refusal or why
        for subagent in self._subagents or ():
            subagent.forbid(why)
        if not self._may_be_done:
            self.go_on()

    def go_on(self) -> None:
        """Note that the child is about to call the model again, and stop it if it may not."""
        self._may_be_done = False
        if self._refusal is not None:
            self._stop(Cause(StopReason.BUDGET_EXCEEDED, self._refusal))

    def give_away_half(self) -> Allowance:
        """Give a detached child half of what this child's and its ancestors' budgets allow."""
        payers = list(self._with_ancestors())
        half = reduce(Allowance.within, (each.left for each in payers)).share(2)
        for each in payers:
            each.set_aside(half)
        return half

    @property
    def left(self) -> Allowance:
        return Allowance.left_of(self._budget, self.usage + self._set_aside)

    def set_aside(self, share: Allowance) -> None:
        self._set_aside += share.as_usage()

    def _require_counts(self, reply: events.MessageEnded) -> None:
        """Stop the child if a budget counts a cost or tokens, and the reply has shown none."""
        if self.needs_price and reply.usage.cost <= 0:
            self._stop(Cause(StopReason.NO_PRICE, explain_no_price(reply.model)))
        elif not self._own_usage.total_tokens and self._needs_tokens:
            error = "the agent reports no tokens, so only a budget of turns can be kept"
            self._stop(Cause(StopReason.NO_PRICE, error))

    @property
    def _needs_tokens(self) -> bool:
        budgets = (each._budget for each in self._with_ancestors())
        return any(each.needs_tokens for each in self._ledgers) or any(map(limits_tokens, budgets))

    def _count_in_ledgers(self, usage: Usage) -> None:
        for ledger in self._ledgers:
            ledger.add(usage)

    def _stop(self, cause: Cause) -> None:
        if self._stop_child is not None:
            self._stop_child(cause)

    def _with_ancestors(self) -> Iterator["Spending"]:
        yield self
        if self._parent is not None:
            yield from self._parent._with_ancestors()

    def _check_budget(self) -> None:
        if self._budget is not None:
            part = used_up(self._budget, self.usage + self._set_aside)
            if part is not None:
                self.forbid(f"the task's budget of {part}")


def _leads_to_a_call(event: events.Event) -> bool:
    match event:
        case events.ToolStarted():
            return event.name != ANSWER_TOOL
        case events.ToolEnded():
            return event.is_error
        case events.MessageEnded():
            return event.role in ("user", "assistant")
    return isinstance(event, _PART_OF_A_CALL)
