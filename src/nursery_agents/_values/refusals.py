"""Telling from a child's ending whether its provider, or its set-up, has refused it."""

from typing import Final

from .events import MessageEnded
from .lifecycle import StopReason
from .provider_errors import ProviderError
from .provider_wording import read_provider_error

NO_CLUSTER: Final = "could not connect to Ray"
# A stored status keeps this much of an error.
SUMMARY_CHARS: Final = 200


def is_reply(event: MessageEnded) -> bool:
    """Return whether the message is a model's, and the provider served the request."""
    return event.role == "assistant" and event.outcome in ("complete", "cut_off")


def provider_error_in(
    stop_reason: StopReason | None, error: str | None, at: float
) -> ProviderError | None:
    """Read the provider's error, if any, from the text with which a child ended at time `at`."""
    if stop_reason not in (StopReason.MODEL_ERROR, StopReason.PROMPT_REJECTED):
        return None
    found = read_provider_error(error or "", at=at)
    # An agent program rejects a prompt for which it has no key, and also for reasons of its own.
    return found if stop_reason is StopReason.MODEL_ERROR or found.kind == "auth" else None


def is_bad_key(stop_reason: StopReason | None, error: str | None) -> bool:
    """Return whether a child ended because its API key is missing or was rejected."""
    found = provider_error_in(stop_reason, error, at=0)
    return found is not None and found.kind == "auth"


def is_setup_error(stop_reason: StopReason | None, error: str | None) -> bool:
    """Return whether every task on the same model would fail too, until the user steps in."""
    if stop_reason is StopReason.SPAWN_ERROR:
        return (error or "").startswith(NO_CLUSTER)
    return stop_reason is StopReason.NO_PRICE or is_bad_key(stop_reason, error)


def explain_no_price(model: str | None) -> str:
    return (
        f"the model {model} has no price, so a budget of cost cannot be kept. Give it a `cost` in "
        "its Model, or for Pi in models.json, or use a budget of tokens"
    )
