"""Telling what a provider's error means, from its status, its headers and its text.

A provider may quote the prompt, and a wrong `auth`, `no_credit`, `usage_limit` or `no_such_model`
stops a whole batch. So those kinds are read only from a status, from a code, or from the opening
of the message. An error that is in doubt is `other`.
"""

import re
from collections.abc import Mapping
from typing import Final

from . import provider_times as times
from .provider_errors import Kind, ProviderError
from .provider_messages import ProviderMessage, read_message


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_BAD_KEY: Final = _any_of(
    r"(invalid|incorrect|\bno)[ _](x-)?api.key",
    r"api.key.(is.)?(not.valid|invalid|expired)",
    r"authentication.?error",
    r"^authentication failed",
    r"^(provided authentication|your authentication|the security|oauth) token .{0,40}"
    r"(expired|invalid|revoked)",
    r"^(expiredtoken|unrecognizedclient)exception$|^token_expired$",
    r"^oauth refresh failed|^failed to extract accountid|^provider is not configured",
    r"^could not load (the default )?credentials|^your api key was reported as leaked",
)
_NO_CREDIT: Final = _any_of(
    r"^(billing_error|billing_not_active|billing_hard_limit_reached|insufficient_balance)$",
    r"^(your )?credit balance is too low",
    r"^insufficient (account )?(credit|balance|funds)",
    r"^your prepayment credits are depleted|^you have no credits remaining",
    r"^you('re| are) out of (credit|extra usage)",
    r"^your (team|account) .{0,100}(used all available credits|insufficient balance)",
    r"^budget has been exceeded|^key limit exceeded",
)
# OpenAI means by these words that credit is gone. Google and Alibaba use them for rate limits.
_QUOTA: Final = _any_of(r"^insufficient_quota$", r"^you exceeded your current quota")
_QUOTA_THAT_REFILLS: Final = _any_of(r"^429$|^resource_exhausted$", r"google|aliyun|alibaba")
_USAGE_LIMIT: Final = _any_of(
    r"^(go|free)usagelimiterror$|^(subscription_\w+_)?usage_limit_(reached|exceeded)$|^1308$",
    r"^you('ve| have) (reached|hit|exceeded) (your|today's) [\w -]{0,40}(usage limit|allowance)",
    r"^(the |daily |weekly |monthly )?usage limit (has been )?(reached|exceeded)",
    r"^your project has exceeded its (monthly )?spending cap",
)
_LONG_PERIOD: Final = _any_of(
    r"per[ _-]?(day|week|month)", r"(daily|weekly|monthly) (\w+ )?(limit|quota|allowance)"
)
# For a daily quota too, Google states only the seconds until the next minute begins.
_GOOGLES_SHORT_DELAY: Final = 120
# Pi words every 429 from ChatGPT so. Pi adds a plan or a time only if the body has one.
_ANY_CHATGPT_LIMIT: Final = "you have hit your chatgpt usage limit."
_NO_SUCH_MODEL: Final = _any_of(
    r"^(model_not_found|model_not_supported|deploymentnotfound|invalid_model|unknown_model)$",
    r"^(the )?(requested )?models?[ /](\S+ )?(does not exist|(is |was )?not found)",
    r"^the name model is not supported|^the provided model identifier is invalid",
    r"^\S+ is not (a valid model id|available on the google ai ultra plan)",
    r"^no endpoints found for \S+$|^model not exist",
    r"^(invalid|unknown) model( name\b|$)",
)
_OVERFLOW: Final = _any_of(
    r"(prompt|input) (is )?too (long|large)|prompt exceeds max",
    r"(exceed\w*|longer than|greater than) [\w' ]{0,40}(context[ _](length|window|size|limit)"
    r"|(model|input) length|model token limit)",
    r"context[ _]?(length|window|size)[ _]?(has been |is )?exceed",
    r"maximum (context|prompt|model) length|configured context size|context shift is disabled",
    r"token count .{0,40}exceeds|reduce the length of the messages|range of input length",
    r"^request_too_large$|decoded body exceeds|^context overflow recovery failed after",
)
# A request that is larger than a whole minute's allowance is refused however long the caller waits.
_LARGER_THAN_LIMIT: Final = re.compile(r"request too large")
_RATE_LIMIT: Final = _any_of(
    r"^(rate.?limit|too many requests|throttl|resource.?exhausted|slow_down$)",
    r"^(request )?rate increased too quickly",
)
# Local servers answer 500 when they cannot handle one request, and waiting does not help.
_BAD_REQUEST: Final = _any_of(
    r"^(failed to parse|error parsing tool call)|jinja|^image input is not supported",
    r"^model requires more system memory",
)
_NETWORK_FAULT: Final = _any_of(
    r"(connection|network|websocket)[ _](error|refused|lost|closed|reset)",
    r"fetch failed|socket hang up|other side closed|socket connection was closed",
    r"\b(econn(reset|refused|aborted)|etimedout|epipe|enotfound|eai_again|e(net|host)unreach)\b",
    r"timed out|\btimeout\b|^terminated\b|^request to \S+ failed",
)
_OUTAGE: Final = _any_of(
    _NETWORK_FAULT.pattern,
    r"stream (ended|closed|disconnected|failed|was interrupted|has been canceled)",
    r"overloaded|high demand|at capacity|server.?busy|servers are currently busy|loading model",
    r"(service|temporarily).?unavailable|^unavailable$|(server|internal).?error|^api_error$",
    r"^upstream[ _]|^provider (returned (an )?e|finish_reason: error|stopped with: error)",
    r"^model stream error$|^http2 request did not get|connection.limit.reached",
    r"(retry your request|try your request again)",
)


def read_provider_error(
    text: str, *, at: float, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Say what an error means. `at` is the time of the error, and header names are lower case."""
    message = read_message(text)
    headers = headers or {}
    if status is None or status < 400:
        status = message.status
    kind = _read_kind(message, status)
    if kind == "rate_limit" and times.exhausted_allowances(headers):
        kind = "usage_limit"
    wait = _read_wait(kind, message, headers, at)
    return ProviderError(kind, status, None if wait is None else at + wait)


def _read_kind(message: ProviderMessage, status: int | None) -> Kind:
    kind = _read_account_trouble(message, status)
    if kind is not None:
        return kind
    if status == 413 or _LARGER_THAN_LIMIT.match(message.opening):
        return "context_overflow"
    if status in (402, 429) or _opens_with(_RATE_LIMIT, message):
        return "usage_limit" if _mentions(_LONG_PERIOD, message) else "rate_limit"
    if _mentions(_OVERFLOW, message):
        return "context_overflow"
    if status is not None and (status == 408 or status >= 500):
        return "other" if status == 501 or _opens_with(_BAD_REQUEST, message) else "outage"
    # Anthropic's whole message for an unknown model is "model: " and the name.
    if _opens_with(_NO_SUCH_MODEL, message) or (status == 404 and message.opening == "model"):
        return "no_such_model"
    return "outage" if status is None and _mentions(_OUTAGE, message) else "other"


def _read_account_trouble(message: ProviderMessage, status: int | None) -> Kind | None:
    """Return the kind of an error that is about the key, the credit or the plan."""
    if message.opening.startswith("oauth refresh failed") and _mentions(_NETWORK_FAULT, message):
        return "outage"
    # A text with no status is usually Pi's own, which quotes no prompt.
    has_wording = _mentions if status is None else _opens_with
    if status == 401 or has_wording(_BAD_KEY, message):
        return "auth"
    if message.statement == _ANY_CHATGPT_LIMIT:
        return "rate_limit"
    if _opens_with(_USAGE_LIMIT, message):
        return "usage_limit"
    # OpenRouter also answers 402 while other requests have reserved the credit.
    if status == 402 and "in-flight" not in message.opening:
        return "no_credit"
    is_quota_gone = _opens_with(_QUOTA, message) and not _mentions(_QUOTA_THAT_REFILLS, message)
    return "no_credit" if is_quota_gone or _opens_with(_NO_CREDIT, message) else None


def _opens_with(wording: re.Pattern[str], message: ProviderMessage) -> bool:
    """Return whether the wording is in a code, or in the opening of the message."""
    return any(wording.search(words) for words in (*message.codes, message.opening))


def _mentions(wording: re.Pattern[str], message: ProviderMessage) -> bool:
    """Return whether the wording is in a code, or anywhere before the message's first quotation."""
    return any(wording.search(words) for words in (*message.codes, message.statement))


def _read_wait(
    kind: Kind, message: ProviderMessage, headers: Mapping[str, str], at: float
) -> float | None:
    retry_after = times.wait_in_retry_after(headers, at)
    in_message = times.wait_in_message(message, at)
    match kind:
        case "outage":
            return retry_after or in_message
        case "rate_limit":
            # A limit refills bit by bit, so a request may pass well before the limit resets.
            return retry_after or in_message or times.wait_for_rate_limits(headers, at)
        case "usage_limit":
            is_from_google = message.retry_delay or "resource_exhausted" in message.codes
            if is_from_google and (in_message or 0) <= _GOOGLES_SHORT_DELAY:
                in_message = None
            stated = times.longest([retry_after, in_message, times.wait_for_plan(headers, at)])
            return stated or times.wait_for_rate_limits(headers, at)
        case _:
            return None
