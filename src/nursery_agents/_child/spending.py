"""When a child has to stop because a budget is gone."""

from collections.abc import Callable

import attrs

from .._tools.answers import ANSWER_TOOL
from .._values import events
from .._values.allowance import Allowance
from .._values.lifecycle import StopReason
from .._values.policies import Budget, limits_cost, used_up
from .._values.refusals import explain_no_price, is_reply
from .._values.usage import Usage
from .attempt import Cause


class Spending:
    """A child that has just had a reply is stopped only if it goes on, since that may be its
    answer, which is paid for.

    Attributes:
        on_spend: Gets what each reply used.
        below: That of each live subagent, which this budget covers too.
    """

    def __init__(self, budget: Budget | None, stop: Callable[[Cause], None]) -> None:
        self._budget = budget
        self.needs_price = limits_cost(budget)
        self.on_spend: Callable[[Usage], None] | None = None
        self.below: set[Spending] = set()
        self._stop = stop
        self._set_aside = Usage()  # For detached children that this child has started.
        self._may_be_done = False
        self._refusal: str | None = None

    def complete_budget(self, default: Budget | None) -> None:
        """Take from `default` the parts that the task's own budget leaves open."""
        if default is not None:
            own = attrs.asdict(self._budget or Budget(), filter=lambda _, part: part is not None)
            self._budget = attrs.evolve(default, **own)
            self.needs_price |= limits_cost(self._budget)

    def left_after(self, spent: Usage) -> Allowance:
        return Allowance.left_of(self._budget, spent + self._set_aside)

    def set_aside(self, share: Allowance) -> None:
        self._set_aside += share.as_usage()

    def leave_task_budget(self) -> None:
        """To the supervisor that runs the child."""
        self._budget, self.needs_price = None, False

    def forbid(self, why: str) -> None:
        self._refusal = self._refusal or why
        for subagent in self.below:
            subagent.forbid(why)
        if not self._may_be_done:
            self.go_on()

    def go_on(self) -> None:
        """The child is about to call the model again."""
        self._may_be_done = False
        if self._refusal is not None:
            self._stop(Cause(StopReason.BUDGET_EXCEEDED, self._refusal))

    def observe(self, event: events.Event, own: Usage, subagents: Usage) -> None:
        if self._may_be_done and _leads_to_a_call(event):
            self.go_on()
        if not isinstance(event, events.MessageEnded | events.Compacted):
            return
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._may_be_done = True
            if self.needs_price and is_reply(event) and not event.usage.cost:
                self._stop(Cause(StopReason.NO_PRICE, explain_no_price(event.model)))
        self.check(own + subagents)
        if self.on_spend is not None:
            self.on_spend(event.usage)

    def check(self, total: Usage) -> None:
        if self._budget is not None and (part := used_up(self._budget, total + self._set_aside)):
            self.forbid(f"the task's budget of {part}")


def _leads_to_a_call(event: events.Event) -> bool:
    match event:
        case events.ToolStarted():
            return event.name != ANSWER_TOOL
        case events.ToolEnded():
            return event.is_error
        case events.MessageEnded():
            return event.role in ("user", "assistant")
    return isinstance(event, events.TextDelta | events.ThinkingDelta | events.Retrying)
