"""What Claude Code's errors and results mean."""

import re
import time
from typing import Final

import attrs

from ..._util.json_fields import Record, amount, field, object_at, objects_in
from ..._values.lifecycle import StopReason
from ..._values.provider_errors import Kind, ProviderError
from ..._values.provider_wording import read_provider_error
from ..turn import CUT_OFF, Ending

_KINDS: Final[dict[str, Kind]] = {
    "authentication_failed": "auth",
    "oauth_org_not_allowed": "auth",
    "account_on_hold": "auth",
    "verification_required": "auth",
    "cloud_credential_error": "auth",
    "billing_error": "no_credit",
    "model_not_found": "no_such_model",
    "rate_limit": "rate_limit",
    "overloaded": "outage",
    "server_error": "outage",
}
# Claude Code puts these words before the provider's.
_OPENING: Final = re.compile(r"API Error: (Request rejected \(429\) · )?")
_NO_KEY: Final = Ending(
    StopReason.MODEL_ERROR,
    "No API key for Claude Code. Set ANTHROPIC_API_KEY, since a claude.ai login is not used",
    ProviderError("auth"),
)


def read_error_message(message: Record, limit: Record) -> Ending:
    """Read the message that Claude Code writes in place of a reply.

    Args:
        limit: The latest `rate_limit_info`, if any.
    """
    code = field(message, "error", "")
    blocks = objects_in(object_at(message, "message"), "content")
    text = "".join(field(block, "text", "") for block in blocks)
    status = int(amount(message, "api_error_status")) or None
    if code == "max_output_tokens":
        return CUT_OFF
    if code == "authentication_failed" and text.startswith("Not logged in"):
        return _NO_KEY
    error = read_provider_error(_OPENING.sub("", text, count=1), at=time.time(), status=status)
    if code == "rate_limit" and limit.get("status") == "rejected":
        error = ProviderError("usage_limit", status, amount(limit, "resetsAt") or None)
    # Claude Code takes each 403 for a bad key, which would stop a whole batch.
    elif code in _KINDS and error.kind == "other" and status != 403:
        error = attrs.evolve(error, kind=_KINDS[code])
    return Ending(StopReason.MODEL_ERROR, text, error)


def read_result(result: Record) -> Ending | None:
    """Return the ending of a turn that Claude Code has stopped by itself, and otherwise None."""
    reason = field(result, "terminal_reason", "completed")
    if result.get("subtype") == "error_max_budget_usd":
        if result.get("stop_reason") == "end_turn":  # The last call may pass a budget.
            return Ending(StopReason.FINISHED)
        return Ending(StopReason.BUDGET_EXCEEDED, "the budget of cost is used up")
    if reason == "completed" or result.get("is_error"):  # The adapter passes an error on.
        return None
    return Ending(StopReason.ABORTED, f"Claude Code stopped the turn: {reason}")
