"""What the errors of Codex mean. Codex rewords a provider's error, and the adapter sends text."""

import re
from datetime import datetime
from typing import Final

from ..._values.lifecycle import StopReason
from ..._values.provider_errors import Kind, ProviderError
from ..._values.provider_wording import read_provider_error
from ..turn import CUT_OFF, Ending

_STATUS: Final = re.compile(r"(?:unexpected status|exceeded retry limit, last status:) (\d{3})")
_RESET: Final = re.compile(r"again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+):(\d\d) ([AP])M")
_OWN_WORDS: Final[dict[str, tuple[Kind, int | None]]] = {
    "Quota exceeded.": ("no_credit", 429),
    "You've hit your usage limit": ("usage_limit", 429),
    "We're currently experiencing high demand": ("outage", 500),
    "Connection failed": ("outage", None),
    "Codex ran out of room": ("context_overflow", None),
}


def read_failure(text: str, *, at: float) -> Ending:
    """Read the text with which a turn has failed at the time `at`."""
    if text.startswith("Incomplete response returned, reason: max_output_tokens"):
        return CUT_OFF
    for start, (kind, status) in _OWN_WORDS.items():
        if text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").startswith(start):
            error = ProviderError(kind, status, _reset_time(text, at))
            return Ending(StopReason.MODEL_ERROR, text, error)
    found = _STATUS.match(text)
    if found is None:
        return Ending(StopReason.MODEL_ERROR, text, read_provider_error(text, at=at))
    message = text[found.end() :].partition(": ")[2].partition(", url: ")[0]
    error = read_provider_error(message, at=at, status=int(found[1]))
    return Ending(StopReason.MODEL_ERROR, text, error)


def _reset_time(text: str, at: float) -> float | None:
    """Read a local time, which has no date if it is today, and return the end of that minute."""
    found = _RESET.search(text)
    if found is None:
        return None
    day, year, hour, minute, half = found.groups()
    try:
        date = datetime.strptime(day + year, "%b %d, %Y") if day else datetime.fromtimestamp(at)
        hours = int(hour) % 12 + (12 if half == "P" else 0)
        return date.replace(hour=hours, minute=int(minute), second=59, microsecond=0).timestamp()
    except ValueError:
        return None
