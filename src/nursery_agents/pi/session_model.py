"""The model that a session remembers. This may block."""

from pathlib import Path
from typing import NamedTuple

from .session_reader import open_session_file


class Remembered(NamedTuple):
    """The models of a session's active branch, each as `provider/id`.

    Attributes:
        used: The model of the last answer or the last change of model, whichever is later.
        selected: The model of the last change. A virtual model never appears in an answer.
    """

    used: str
    selected: str | None


def remembered_model(session: Path) -> Remembered | None:
    """Follow `getBranchSelection` in Pi's `core/virtual-models.js`. Raises `CannotStartError`.

    Pi takes a session with no message for a new one, so such a session remembers nothing.
    """
    used = selected = None
    has_messages = False
    with open_session_file(session) as source:
        for entry in map(source.entry_at, reversed(source.active_branch())):
            if entry.get("type") == "model_change":
                selected = selected or f"{entry.get('provider')}/{entry.get('modelId')}"
                used = used or selected
            elif entry.get("type") == "message" and isinstance(said := entry.get("message"), dict):
                has_messages = True
                if said.get("role") == "assistant" and said.get("provider") and said.get("model"):
                    used = used or f"{said['provider']}/{said['model']}"
            if selected and has_messages:
                break
    return Remembered(used, selected) if used and has_messages else None
