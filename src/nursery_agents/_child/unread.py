"""The user's messages that an agent has been sent, and that no model has answered yet."""

from typing import Final

import attrs

from .._values import events
from .._values.refusals import is_reply

_MOST_MESSAGES: Final = 1000


@attrs.define(eq=False)
class _Message:
    """A steering or follow-up message, which `is_in_conversation` once the agent has taken it."""

    text: str
    is_follow_up: bool
    is_in_conversation: bool = False


class UnreadMessages:
    """Keeps the messages that would be lost if the agent's process ended for a wait."""

    def __init__(self) -> None:
        self._messages: list[_Message] = []

    @property
    def texts(self) -> list[str]:
        """The messages, as they are added to the prompt of the agent's next run."""
        return [
            f"When you have done all that: {each.text}" if each.is_follow_up else each.text
            for each in self._messages
        ]

    def add(self, text: str, *, is_follow_up: bool) -> object:
        """Note a message that is about to be sent. Return what `withdraw` takes."""
        del self._messages[: -_MOST_MESSAGES + 1]
        self._messages.append(_Message(text, is_follow_up))
        return self._messages[-1]

    def withdraw(self, message: object) -> None:
        self._messages = [each for each in self._messages if each is not message]

    def observe(self, event: events.MessageEnded) -> None:
        if not self._messages:
            return
        if is_reply(event):
            self._messages = [each for each in self._messages if not each.is_in_conversation]
        elif event.role == "user":
            self._messages = [
                attrs.evolve(each, is_in_conversation=True) if each.text in event.text else each
                for each in self._messages
            ]
