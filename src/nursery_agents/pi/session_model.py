"""The model that a session remembers. This may block."""

import json
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

_MAX_LINE_BYTES: Final = 512 * 1024 * 1024  # Node has no longer string.


class Remembered(NamedTuple):
    """A branch of a session, up to one entry. Each model is a `provider/id`.

    Attributes:
        used: The model of the last answer or the last change of model, whichever is later.
        selected: The model of the last change. A virtual model never appears in an answer.
    """

    used: str | None = None
    selected: str | None = None
    has_messages: bool = False


def remembered_model(session: Path) -> Remembered:
    """Follow `getBranchSelection` in Pi's `core/virtual-models.js`. Raises `OSError`."""
    by_id: dict[str, Remembered] = {}
    last = Remembered()
    with open(session, "rb") as source:
        for line in iter(partial(source.readline, _MAX_LINE_BYTES), b""):
            try:
                entry = json.loads(line.decode("utf-8-sig", errors="replace"))
            except (ValueError, RecursionError):
                continue
            if isinstance(entry, dict) and entry.get("type") != "session":
                if "parentId" in entry:  # The oldest format is a list, and no tree.
                    last = by_id.get(str(entry["parentId"]), Remembered())
                last = by_id[str(entry.get("id"))] = _after(last, entry)
    return last


def _after(before: Remembered, entry: dict[str, Any]) -> Remembered:
    if entry.get("type") == "model_change":
        name = f"{entry.get('provider')}/{entry.get('modelId')}"
        return before._replace(used=name, selected=name)
    if entry.get("type") != "message" or not isinstance(message := entry.get("message"), dict):
        return before
    used = before.used
    if message.get("role") == "assistant" and message.get("provider") and message.get("model"):
        used = f"{message['provider']}/{message['model']}"
    return Remembered(used, before.selected, has_messages=True)
