"""Why an attempt at a child's task ends."""

import time
from typing import Any, NamedTuple, Self

import attrs

from .._values.lifecycle import StopReason
from .._values.provider_errors import ProviderError
from .._values.refusals import provider_error_in


class Answer(NamedTuple):
    """An agent's final text and, for a typed answer, its value."""

    text: str
    value: Any = None


@attrs.frozen
class Cause:
    """A stop reason with its details. Only an agent that has settled has an `answer`."""

    stop_reason: StopReason
    error: str | None
    cancelled_by: str | None = None
    answer: Answer | None = None
    provider_error: ProviderError | None = None

    @classmethod
    def reported(
        cls, stop_reason: StopReason, error: str | None, answer: Answer | None = None
    ) -> Self:
        """Return the cause that a runner has reported, with any provider's error in its text."""
        return cls(
            stop_reason, error, None, answer, provider_error_in(stop_reason, error, time.time())
        )

    @classmethod
    def cancelled(cls, initiator: str) -> Self:
        return cls(StopReason.CANCELLED, f"cancelled by {initiator}", initiator)

    @classmethod
    def runner_raised(cls, error: Exception) -> Self:
        return cls(StopReason.RUNNER_ERROR, f"the runner raised {error!r}")
