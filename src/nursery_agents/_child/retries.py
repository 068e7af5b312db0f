"""The decision whether a child is tried again."""

from typing import Final

from .._values.lifecycle import StopReason
from .._values.model import Model
from .._values.policies import Retries, backoff, model_after
from .._values.provider_errors import LASTING
from .._values.refusals import is_setup_error
from .._values.result import Attempt
from .cause import Cause

_NO_RETRIES: Final = Retries(0)


class RetryPlan:
    """A child's ended attempts, and what its retry policy makes of them.

    Attributes:
        forbidden_by: The cause with which the child ends in the place of another attempt.
    """

    def __init__(self, policy: Retries | None) -> None:
        self.ended: tuple[Attempt, ...] = ()
        self.forbidden_by: Cause | None = None
        self._policy = policy or _NO_RETRIES

    @property
    def fallback_model(self) -> str | Model | None:
        """The model for the next attempt, or None for the task's own."""
        return model_after(self._policy, len(self.ended))

    @property
    def has_another_model(self) -> bool:
        """Whether a provider's error in the attempt under way would be retried on another model."""
        is_retried = StopReason.MODEL_ERROR in self._policy.on
        return is_retried and len(self.ended) < len(self._policy.fallback_models)

    def calls_for_retry(self, cause: Cause) -> bool:
        """Whether the policy retries the attempt under way, if that ends with `cause`."""
        failures = len(self.ended)
        if failures >= self._policy.times or cause.stop_reason not in self._policy.on:
            return False
        if failures < len(self._policy.fallback_models):
            return True
        refusal = cause.provider_error
        if refusal is not None and refusal.kind in (*LASTING, "context_overflow"):
            return False
        return not is_setup_error(cause.stop_reason, cause.error)

    def add(self, attempt: Attempt) -> None:
        self.ended += (attempt,)

    def next_delay(self) -> float:
        """Draw the seconds to wait before the next attempt."""
        return backoff(self._policy, len(self.ended))

    def forbid(self, cause: Cause) -> None:
        """Allow no further attempt. Only the first cause counts."""
        self.forbidden_by = self.forbidden_by or cause
