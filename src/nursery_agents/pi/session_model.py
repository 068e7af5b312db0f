"""Works out from a session's entries which model Pi will go on with."""

from collections.abc import Sequence
from typing import NamedTuple

from .session_reader import Entry


class ModelNote(NamedTuple):
    """What one entry of a session says about the model.

    Attributes:
        model: The `provider/id` that wrote an answer, or that the user changed to. It is None for
            any other entry.
    """

    is_message: bool
    model: str | None


class RememberedModel(NamedTuple):
    """The models of a session's active branch, each as `provider/id`.

    Attributes:
        used: The model of the last answer or the last change of model, whichever is later.
        selected: The model of the last change. A virtual model never appears in an answer.
    """

    used: str
    selected: str | None


def model_note(entry: Entry) -> ModelNote:
    """Reduce an entry to what `remembered_model` needs."""
    if entry.get("type") == "model_change":
        return ModelNote(is_message=False, model=f"{entry.get('provider')}/{entry.get('modelId')}")
    message = entry.get("message")
    if entry.get("type") != "message" or not isinstance(message, dict):
        return ModelNote(is_message=False, model=None)
    if message.get("role") == "assistant" and message.get("provider") and message.get("model"):
        return ModelNote(is_message=True, model=f"{message['provider']}/{message['model']}")
    return ModelNote(is_message=True, model=None)


def remembered_model(branch: Sequence[ModelNote]) -> RememberedModel | None:
    """Return the models of a branch, as `getBranchSelection` in Pi's `virtual-models.js` does.

    Pi takes a session with no message for a new session, so such a session remembers nothing.
    """
    models = [note.model for note in branch if note.model]
    if not models or not any(note.is_message for note in branch):
        return None
    changes = [note.model for note in branch if note.model and not note.is_message]
    return RememberedModel(used=models[-1], selected=changes[-1] if changes else None)
