"""The flags with which `run` and `batch` limit what is spent, and have tasks tried again."""

from typing import Annotated, Any

import attrs
from cyclopts import Parameter

from .. import Budget, Retries
from .exits import UsageError
from .flag_values import DURATION, Repeated, split_names


@Parameter(name="*", group="Limits")
@attrs.frozen(kw_only=True)
class SpendingFlags:
    """The flags for the budget of a whole command, and for its retries.

    Args:
        max_cost: Dollars in all, with retries and subagents.
        max_tokens: Tokens in all.
        max_turns: Model calls in all.
        retries: How often a task is tried again after trouble that may pass.
        retry_on: The stop reasons to retry, separated by commas.
        fallback_model: The model for the next retry. May be repeated.
        provider_wait: How long to wait out a rate limit, an outage or a usage limit, such as 8h.
    """

    max_cost: Annotated[float | None, Parameter(alias="--budget")] = None
    max_tokens: int | None = None
    max_turns: int | None = None
    retries: int | None = None
    retry_on: str | None = None
    fallback_model: Repeated = None
    provider_wait: Annotated[float, DURATION] = 0

    @property
    def budget(self) -> Budget:
        return Budget(cost=self.max_cost, tokens=self.max_tokens, turns=self.max_turns)

    @property
    def task_budget(self) -> Budget:
        """The budget of each task, which is the whole budget if the command has one task."""
        return self.budget

    @property
    def retry_policy(self) -> Retries:
        """The policy that the flags for retries give. Raises `UsageError` or `ValueError`."""
        models = self.fallback_model or []
        if self.retry_on is not None and self.retries is None and not models:
            raise UsageError("--retry-on needs --retries")
        return Retries(
            len(models) if self.retries is None else self.retries,
            on=Retries().on if self.retry_on is None else split_names(self.retry_on),
            fallback_models=models,
        )

    def task_fields(self) -> dict[str, Any]:
        """Return these flags as keyword arguments of `Task`."""
        budget = self.task_budget
        return {"retries": self.retry_policy, "budget": None if budget == Budget() else budget}
