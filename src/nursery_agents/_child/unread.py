"""The messages that an agent has been sent, and that no model has answered yet."""

from collections.abc import Callable
from itertools import filterfalse
from typing import Final, Literal

import attrs

_MOST_MESSAGES: Final = 1000

# A "complaint" is the supervisor's own message about the agent's work, such as a failed check.
Kind = Literal["steering", "follow_up", "complaint"]
# A message is first "sent" on its own or "in_prompt" with others, then "taken" into the agent's
# conversation, and at last "kept" in the conversation with which another run would go on.
_Stage = Literal["sent", "in_prompt", "taken", "kept"]


@attrs.define(eq=False)
class Message:
    """One message, and how far it has come."""

    text: str
    kind: Kind
    stage: _Stage = "sent"


class UnreadMessages:
    """Keeps the messages that would be lost if the agent's process ended for a wait or a retry."""

    def __init__(self) -> None:
        self._messages: tuple[Message, ...] = ()

    def add(self, text: str, kind: Kind) -> Message:
        """Note a message that is about to be sent."""
        self._messages = (*self._messages, Message(text, kind))[-_MOST_MESSAGES:]
        return self._messages[-1]

    def withdraw(self, message: Message) -> None:
        self._drop(lambda each: each is message)

    def put_into_prompt(self) -> list[str]:
        """Return what to add to the next run's prompt, since its conversation lacks that."""
        self._move("sent", "in_prompt")
        self._move("taken", "in_prompt")
        lacking = [each for each in self._messages if each.stage == "in_prompt"]
        return [
            *(each.text for each in lacking if each.kind != "follow_up"),
            *(
                f"When you have done all that: {each.text}"
                for each in lacking
                if each.kind == "follow_up"
            ),
        ]

    def note_taken(self, text: str, mask: Callable[[str], str]) -> None:
        """Note that the conversation has gained a user's message, which may have been masked."""
        if not self._messages or self._move("in_prompt", "taken"):
            return
        sent = [each for each in self._messages if each.stage == "sent"]
        wanted = mask(text).strip() if sent else ""
        same = (each for each in sent if mask(each.text).strip() == wanted)
        # The agent expands a skill or a template, and so changes the text.
        expanded = (each for each in sent if each.text.startswith("/"))
        found = next(same, None) or next(expanded, None)
        if found is not None:
            found.stage = "taken"

    def note_kept(self) -> None:
        """Note that another run would have the conversation as it is now."""
        self._move("taken", "kept")

    def note_reply(self) -> None:
        self._drop(lambda each: each.stage != "sent")

    def start_afresh(self) -> None:
        """Note that the conversation has been dropped."""
        self._drop(lambda each: each.kind == "complaint")
        self._move("kept", "sent")

    def _move(self, old: _Stage, new: _Stage) -> bool:
        """Move every message at one stage to another. Return whether there was any."""
        found = [each for each in self._messages if each.stage == old]
        for message in found:
            message.stage = new
        return bool(found)

    def _drop(self, is_dropped: Callable[[Message], bool]) -> None:
        self._messages = tuple(filterfalse(is_dropped, self._messages))
