"""Telling from its text what a provider's error means. Pi passes on nothing but the text."""

import re
from typing import Final

from .events import MessageEnded
from .lifecycle import StopReason

_RATE_LIMIT: Final = re.compile(
    r"^\W*(429|529)\b|\((429|529)\)|rate.?limit|too many requests|overloaded|throttl"
    r"|resource.exhausted",
    re.IGNORECASE,
)
# 403 is left out, because it is the code with which gateways also refuse a single prompt.
_BAD_KEY: Final = re.compile(
    r"^\W*401\b|\(401\)|(invalid|incorrect|no)[ _](x-)?api.key|api.key.(not.valid|invalid|expired)"
    r"|authentication.error",
    re.IGNORECASE,
)
NO_CLUSTER: Final = "could not connect to Ray"
# A stored status keeps this much of an error. Only that part is searched, since a provider may
# quote the prompt further on.
SUMMARY_CHARS: Final = 200


def is_reply(event: MessageEnded) -> bool:
    """Return whether the message is a model's, and the provider served the request."""
    return event.role == "assistant" and event.outcome in ("complete", "cut_off")


def is_rate_limit(event: MessageEnded) -> bool:
    return _RATE_LIMIT.search((event.error or "")[:SUMMARY_CHARS]) is not None


def is_bad_key(stop_reason: StopReason | None, error: str | None) -> bool:
    """Return whether a child ended because its API key is missing or was rejected."""
    is_refusal = stop_reason in (StopReason.MODEL_ERROR, StopReason.PROMPT_REJECTED)
    return is_refusal and _BAD_KEY.search((error or "")[:SUMMARY_CHARS]) is not None


def is_setup_error(stop_reason: StopReason | None, error: str | None) -> bool:
    """Return whether every task on the same model would fail too, until the user steps in."""
    if stop_reason is StopReason.SPAWN_ERROR:
        return (error or "").startswith(NO_CLUSTER)
    return stop_reason is StopReason.NO_PRICE or is_bad_key(stop_reason, error)


def explain_no_price(model: str | None) -> str:
    return (
        f"the model {model} has no price, so a budget of cost cannot be kept. Give it a `cost` in "
        "Pi's models.json, or use a budget of tokens"
    )
