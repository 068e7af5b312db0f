"""What an agent has said in one attempt, kept for the child's result."""

import io
from collections import deque
from typing import Any, Final

from .._values import events
from .._values.sizes import weigh

MAX_BYTES: Final = 64 * 1024 * 1024


class Transcript:
    """The latest messages of an attempt, up to `MAX_BYTES`.

    Attributes:
        model, answer: The model and the text of the last assistant message.
        dropped: How many of the oldest messages have made room for newer ones.
    """

    def __init__(self) -> None:
        self.model: str | None = None
        self.answer = ""
        self.dropped = 0
        self._latest_text = ""
        self._unfinished: io.StringIO | None = None
        self._messages: deque[tuple[dict[str, Any], int]] = deque()
        self._bytes = 0

    @property
    def messages(self) -> tuple[dict[str, Any], ...]:
        return tuple(message for message, _ in self._messages)

    @property
    def partial_output(self) -> str:
        """The latest text. An abort ends with an empty message, which must not hide that text."""
        unfinished = "" if self._unfinished is None else self._unfinished.getvalue()
        return unfinished or self._latest_text

    def add_text(self, text: str) -> None:
        """Take the next piece of the message that the model is writing."""
        if self._unfinished is None:
            self._unfinished = io.StringIO(newline="")
        if self._unfinished.tell() < MAX_BYTES:
            self._unfinished.write(text)

    def add_message(self, event: events.MessageEnded) -> None:
        self._keep(event.message)
        if event.role == "assistant":
            self.model = event.model
            self.answer = event.text
            self._latest_text = event.text or self.partial_output
            self._unfinished = None

    def _keep(self, message: dict[str, Any]) -> None:
        size = weigh(message)
        self._messages.append((message, size))
        self._bytes += size
        while self._bytes > MAX_BYTES and len(self._messages) > 1:
            self._bytes -= self._messages.popleft()[1]
            self.dropped += 1
