"""Handles the dialogs and notices that extensions send through Pi's RPC. This does no I/O.

Our own extension uses dialogs to put questions to the supervisor. `channel.mjs` is that end.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final, NamedTuple

from .._util.json_fields import Record, encode_line, field
from .._values.ancestry import Caller
from .._values.lifecycle import StopReason
from .._values.reports import Asked, Failed, Paused, Remembered, Report, Withdrawn
from .._values.sizes import MAX_SESSION_BYTES, short_diagnostic
from . import explain

_DIALOGS: Final = ("select", "confirm", "input", "editor")
_REFUSED: Final = "nursery-agents:refused:"  # `checks.mjs` begins a refusal with this prefix.
_CHANNEL: Final = "nursery-agents:channel:"


class Refusal(NamedTuple):
    """The status of a provider's failed response, and its headers that say when to try again."""

    status: int
    headers: dict[str, str]


class Dialogs:
    """The open dialogs of one child, from our extension and from other extensions.

    Attributes:
        saw_other_dialog: An extension other than ours has opened a dialog.
        refusal: The response to the latest model call, if Pi has shown one that failed.
    """

    def __init__(
        self,
        child_id: str,
        send: Callable[[bytes], None],
        *,
        are_answered: bool,
        secrets: Mapping[str, str | None] | None = None,
        on_login_question: Callable[[str], None] | None = None,
    ):
        self.saw_other_dialog = False
        self.refusal: Refusal | None = None
        self._child_id = child_id
        self._send = send
        self._are_answered = are_answered
        self._secrets = secrets or {}
        self._on_login_question = on_login_question
        # Our questions have a random title. A model may choose the title of another extension's
        # dialog, but never sees our title, so it cannot forge a question.
        self._our_title: str | None = None
        self._ours: dict[str, object] = {}  # Maps our id of a question to Pi's id of its dialog.
        self._others: set[str] = set()  # Pi's ids of the other extensions' dialogs.
        self._pauses: set[str] = set()  # Our ids of the open questions that are pauses.
        self._parts: list[str] = []  # The pieces so far of entries that take several notices.
        self._part_chars = 0

    def receive(self, request: Record) -> list[Report]:
        """Turn a UI request into reports. Raises `TypeError` for a field of the wrong shape."""
        method = request.get("method")
        if method == "notify":
            return self._on_notice(str(request.get("message")))
        if method not in _DIALOGS:
            return []
        if self._our_title is not None and request.get("title") == self._our_title:
            return self._on_question(request)
        self.saw_other_dialog = True
        if self._are_answered:
            return [self._on_dialog(request)]
        self._respond(request.get("id"), cancelled=True)
        return [
            short_diagnostic(
                self._child_id, f"cancelled an extension's dialog: {request.get('title')}"
            )
        ]

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        """Answer a question or a dialog, unless it is no longer open."""
        if question in self._ours:
            self._pauses.discard(question)
            text = json.dumps({"value": value, "error": error}, ensure_ascii=False)
            self._respond(self._ours.pop(question), value=text)
        elif question in self._others:
            self._others.remove(question)
            if value is None or error is not None:
                self._respond(question, cancelled=True)
            elif isinstance(value, bool):
                self._respond(question, confirmed=value)
            else:
                self._respond(question, value=value)

    def cancel_all(self) -> None:
        """Cancel the open and future dialogs of other extensions, and the open pauses.

        Our other questions end with the run. A pause before a summary would not.
        """
        self._are_answered = False
        while self._others:
            self._respond(self._others.pop(), cancelled=True)
        while self._pauses:
            self._respond(self._ours.pop(self._pauses.pop()), cancelled=True)

    def _on_notice(self, message: str) -> list[Report]:
        if message.startswith(_REFUSED):
            return [_refused_start(message.removeprefix(_REFUSED))]
        if not message.startswith(_CHANNEL):
            return [short_diagnostic(self._child_id, message)]
        title, _, rest = message.partition(" ")
        kind, _, text = rest.partition(" ")
        self._our_title = self._our_title or title
        if title != self._our_title:
            return []
        if kind == "withdrawn" and self._ours.pop(text, None) is not None:
            self._pauses.discard(text)
            return [Withdrawn(text)]
        if kind == "refusal":
            self.refusal = Refusal(**_decode(text))
        elif kind in ("part", "entries", "session"):
            return self._on_entries(kind, text)
        return []

    def _on_entries(self, kind: str, text: str) -> list[Report]:
        self._part_chars += len(text)
        is_too_long = self._part_chars > MAX_SESSION_BYTES
        if not is_too_long:
            self._parts.append(text)
        if kind == "part":
            return []
        lines = "" if is_too_long else "".join(self._parts)
        self._parts = []
        self._part_chars = 0
        return [Remembered(lines, is_whole=is_too_long or kind == "session")]

    def _on_question(self, request: Record) -> list[Report]:
        question = _decode(field(request, "placeholder", ""))
        self._ours[question["id"]] = request.get("id")
        if question["kind"] in ("key", "mcp"):  # So a secret is in no file, variable or argument.
            self.reply(question["id"], self._secrets.get(question["kind"]), None)
            return []
        if question["kind"] == "login" and self._on_login_question is not None:
            self._on_login_question(question["id"])
            return []
        if question["kind"] == "pause":
            self._pauses.add(question["id"])
            self.refusal = None
            proceed = partial(self.reply, question["id"], None, None)
            return [Paused(question["name"], proceed, is_optional=bool(question.get("isOptional")))]
        caller = question.pop("caller", None)
        return [Asked(**question, caller=Caller(**caller) if caller else None)]

    def _on_dialog(self, request: Record) -> Asked:
        dialog_id = field(request, "id", "")
        self._others.add(dialog_id)
        texts = (request.get(name) for name in ("message", "placeholder", "prefill"))
        options: list[object] = field(request, "options", [])
        arguments = {
            "title": str(request.get("title")),
            "text": next((str(text) for text in texts if text is not None), ""),
            "options": tuple(map(str, options)),
        }
        limit = request.get("timeout")
        return Asked(
            id=dialog_id,
            kind="dialog",
            name=request["method"],
            arguments=arguments,
            timeout=limit / 1000 if isinstance(limit, int | float) and limit > 0 else None,
        )

    def _respond(self, dialog_id: object, **fields: object) -> None:
        self._send(encode_line({"type": "extension_ui_response", "id": dialog_id, **fields}))


def _decode(text: str) -> Record:
    try:
        record: Record = json.loads(text)
    except (ValueError, RecursionError):
        raise TypeError("a message to the supervisor cannot be read") from None
    return record


def _refused_start(text: str) -> Failed:
    try:
        problem = json.loads(text)
        kind = problem["kind"]
        names = [str(name) for name in problem["names"]]
    except (ValueError, KeyError, RecursionError):
        raise TypeError("a refusal cannot be read") from None
    reason = StopReason.PROMPT_REJECTED if kind in ("images", "skill") else StopReason.SPAWN_ERROR
    return Failed(reason, explain.refused_start(kind, names))
