"""The kinds of trouble that a model's provider reports."""

from typing import Final, Literal, TypeAlias

import attrs

from .._util.public import public_in

Kind: TypeAlias = Literal[
    "rate_limit",
    "outage",
    "usage_limit",
    "no_credit",
    "auth",
    "no_such_model",
    "context_overflow",
    "other",
]
# Trouble of these kinds passes by itself, so it can be waited out.
PASSING: Final[tuple[Kind, ...]] = ("rate_limit", "outage", "usage_limit")
# Trouble of these kinds lasts until the user steps in.
LASTING: Final[tuple[Kind, ...]] = ("no_credit", "auth", "no_such_model")


@public_in("nursery_agents")
@attrs.frozen
class ProviderError:
    """Why a model's provider did not serve a call.

    Attributes:
        kind: "rate_limit", "outage" and "usage_limit" pass by themselves. "no_credit", "auth" and
            "no_such_model" last until you step in. "context_overflow" means that the conversation
            is too long for the model. Anything else is "other".
        status: The HTTP status, if there was one and it is known.
        retry_at: When the provider said to try again, in seconds since the epoch.
    """

    kind: Kind
    status: int | None = None
    retry_at: float | None = None
