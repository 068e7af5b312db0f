"""Reading how long a provider wants its callers to wait.

Each public function gives seconds from now, or None if the provider states no believable time.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Final

from .provider_messages import ProviderMessage

# The longest limits last a month.
_LONGEST_WAIT: Final = 35 * 86_400
_MAX_VALUE_CHARS: Final = 64
# A number above this is seconds since the epoch, and a number 1,000 times as large is milliseconds.
_EARLIEST_TIMESTAMP: Final = 1e9

_NUMBER: Final = r"[0-9]{1,16}(?:\.[0-9]{1,16})?"
_UNIT: Final = r"ms|milliseconds?|s|sec(?:ond)?s?|m|min(?:ute)?s?|h|hrs?|hours?|d|days?"
_AMOUNT: Final = re.compile(rf"({_NUMBER}) ?({_UNIT})(?![a-z])")
_DURATION: Final = rf"(?:{_NUMBER} ?(?:{_UNIT})(?![a-z]),? ?(?:and )?){{1,4}}"
_SECONDS_BY_INITIAL: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DELAY_IN_WORDS: Final = re.compile(
    rf"(?:(?:try again|retry|resets?) (?:in|after)|please wait) (?:~|about )?({_DURATION})"
)
_DATE_IN_WORDS: Final = re.compile(
    r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d(?::\d\d)?) utc"
)
_REMAINING: Final = re.compile(r"rate-?limit.{0,40}-remaining")


def wait_in_message(message: ProviderMessage, at: float) -> float | None:
    """Read a wait such as "try again in 1m30s" from the words of an error."""
    delay = _DELAY_IN_WORDS.search(message.statement)
    date = _DATE_IN_WORDS.search(message.statement)
    return longest(
        [
            _read_duration(delay[1]) if delay else None,
            _until(_read_timestamp(f"{date[1]}T{date[2]}Z"), at) if date else None,
            _read_duration(message.retry_delay or ""),
        ]
    )


def wait_in_retry_after(headers: Mapping[str, str], at: float) -> float | None:
    """Read `retry-after-ms`, or else `Retry-After` as a number of seconds or as a date."""
    milliseconds = _read_number(headers.get("retry-after-ms", "")) or 0
    return longest([milliseconds / 1000]) or _read_wait(headers, "retry-after", at)


def wait_for_rate_limits(headers: Mapping[str, str], at: float) -> float | None:
    """Read when the last of the exhausted rate limits resets. The other limits do not count.

    OpenAI pairs `x-ratelimit-remaining-tokens` with `x-ratelimit-reset-tokens`, and Anthropic pairs
    `anthropic-ratelimit-tokens-remaining` with `anthropic-ratelimit-tokens-reset`.
    """
    return longest(
        _read_wait(headers, name.replace("-remaining", "-reset"), at)
        for name, value in headers.items()
        if _REMAINING.search(name) and _read_number(value) == 0
    )


def wait_for_plan(headers: Mapping[str, str], at: float) -> float | None:
    """Read when the last of the exhausted allowances of a subscription resets."""
    return longest(
        _read_wait(headers, f"{allowance}-reset-after-seconds", at)
        or _read_wait(headers, f"{allowance}-reset-at", at)
        or _read_wait(headers, f"{allowance}-reset", at)
        for allowance in exhausted_allowances(headers)
    )


def exhausted_allowances(headers: Mapping[str, str]) -> list[str]:
    """List the header prefixes of the allowances that a ChatGPT or Claude plan has used up."""
    allowances = [
        window
        for window in ("x-codex-primary", "x-codex-secondary")
        if (_read_number(headers.get(f"{window}-used-percent", "")) or 0) >= 100
    ]
    if headers.get("anthropic-ratelimit-unified-status") == "rejected":
        allowances.append("anthropic-ratelimit-unified")
    return allowances


def longest(waits: Iterable[float | None]) -> float | None:
    """Return the longest of the waits that are believable."""
    return max((wait for wait in waits if wait and 0 < wait <= _LONGEST_WAIT), default=None)


def _read_wait(headers: Mapping[str, str], name: str, at: float) -> float | None:
    """Read a header that holds a number of seconds, a duration or a point in time."""
    value = headers.get(name, "")
    # Counting from the provider's own time makes up for a clock that is wrong on this machine.
    now = _read_timestamp(headers.get("date", "")) or at
    until = _until(_read_timestamp(value), now)
    return longest([_read_number(value), _read_duration(value), until])


def _until(timestamp: float | None, now: float) -> float | None:
    return None if timestamp is None else timestamp - now


def _read_number(text: str) -> float | None:
    return float(text) if re.fullmatch(_NUMBER, text.strip(" ")) else None


def _read_duration(text: str) -> float | None:
    """Read a duration such as "6m0s", "20ms" or "2 hours"."""
    if re.fullmatch(_DURATION, text) is None:
        return None
    return sum(
        float(number) * (0.001 if unit.startswith(("ms", "mil")) else _SECONDS_BY_INITIAL[unit[0]])
        for number, unit in _AMOUNT.findall(text)
    )


def _read_timestamp(text: str) -> float | None:
    """Read a time since the epoch, an ISO 8601 time or an HTTP date, as seconds since the epoch."""
    if len(text) > _MAX_VALUE_CHARS:
        return None
    number = _read_number(text)
    if number is not None:
        seconds = number / 1000 if number > _EARLIEST_TIMESTAMP * 1000 else number
        return seconds if seconds > _EARLIEST_TIMESTAMP else None
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError, IndexError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
