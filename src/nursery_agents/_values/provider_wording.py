"""Telling what a provider's error means, from its status, its headers and its text."""

import re
from collections.abc import Mapping
from typing import Final

from .provider_errors import Kind, ProviderError

_STATUS: Final = re.compile(r"^\W*([45]\d\d)\b|\(([45]\d\d)\)")
_WORDINGS: Final[dict[Kind, str]] = {
    "no_credit": r"^402|credit",
    "auth": r"^401|(invalid|incorrect|no)[ _](x-)?api.key|api.key.(not.valid|invalid|expired)",
    "usage_limit": r"usage limit",
    "rate_limit": r"^429|\(429\)|rate.?limit|too many requests",
    "outage": r"^5\d\d|overloaded|connection error|terminated",
    "context_overflow": r"too long",
}


def read_provider_error(
    text: str, *, at: float, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Say what an error means. `at` is the time of the error, and header names are lower case."""
    found = _STATUS.search(text[:200])
    if status is None and found is not None:
        status = int(found[1] or found[2])
    kinds = (kind for kind, words in _WORDINGS.items() if re.search(words, text, re.IGNORECASE))
    seconds = (headers or {}).get("retry-after")
    return ProviderError(next(kinds, "other"), status, at + float(seconds) if seconds else None)
