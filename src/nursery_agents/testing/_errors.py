"""What Pi makes of a provider's refusal, when it uses OpenAI's chat completions."""

import json
import re
from typing import Any, Final

from ._script import HttpError

_BODY_CHARS: Final = 4000
_LASTING_LIMIT: Final = re.compile("insufficient_quota|out of budget|quota exceeded|billing", re.I)


def error_text(refusal: HttpError) -> str:
    """Return Pi's text for a refusal with a `body`, and otherwise the status and the message."""
    if refusal.body is None:
        return f"{refusal.status}: {refusal.message}"
    try:
        body = json.loads(refusal.text)
    except ValueError:
        body = None
    if not isinstance(body, dict | list):
        shown = "" if body else refusal.text  # Pi drops a body that is a bare value in JSON.
        return f"{refusal.status} {shown or 'status code (no body)'}"
    error = body["error"] if isinstance(body, dict) and body.get("error") is not None else body
    shown = _as_json(error)
    if not isinstance(error, dict) or not error.get("message"):
        return f"{refusal.status} {shown}"
    if len(shown) > _BODY_CHARS:
        shown = f"{shown[:_BODY_CHARS]}... [truncated {len(shown) - _BODY_CHARS} chars]"
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter sends this.
    text = f"{refusal.status}: {shown}"
    return f"{text}\n{raw}" if isinstance(raw, str) and raw not in text else text


def is_retried(refusal: HttpError) -> bool:
    """Whether Pi would try the call again."""
    if refusal.body is not None and _LASTING_LIMIT.search(refusal.text):
        return False
    return refusal.status == 429 or refusal.status >= 500


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
