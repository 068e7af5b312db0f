"""An agent's tries at a typed answer."""

from collections.abc import Callable
from typing import Any

from . import events
from ._answers import ANSWER_TOOL, AnswerFormat, InvalidAnswerError


class Submissions:
    """Follows the calls of the answer tool, of which the last one counts."""

    def __init__(self, answer_format: AnswerFormat, tries: int, mask: Callable[[Any], Any]) -> None:
        """`mask` returns JSON data without its secrets, or the very same object if it has none."""
        self._format = answer_format
        self._mask = mask
        self._tries = tries
        self._failures = 0
        self._problem = ""
        self._running: dict[str, Any] = {}
        self._submitted: list[Any] = []  # None is a possible answer.

    @property
    def exhausted(self) -> str | None:
        """The error, once no try is left."""
        if self._failures < self._tries:
            return None
        return f"try {self._tries} of {self._tries} gave no valid answer: {self._problem}"

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.ToolStarted) and event.name == ANSWER_TOOL:
            self._running[event.call_id] = event.arguments
        elif isinstance(event, events.ToolEnded) and event.call_id in self._running:
            self._submitted = [self._running.pop(event.call_id)]
            if event.is_error:  # The runner refused it, and has shown the agent why.
                self._submitted.clear()
                self._fail(event.preview)

    def discard(self) -> None:
        self._submitted.clear()

    async def take(self) -> tuple[str, Any]:
        """The answer as JSON and as a value. Raises `InvalidAnswerError`, which uses a try."""
        try:
            if not self._submitted:
                raise InvalidAnswerError(f"{ANSWER_TOOL} was not called with a valid answer")
            answer = await self._read(self._submitted.pop())
        except InvalidAnswerError as error:
            self._fail(str(error))
            raise
        self._failures = 0
        return answer

    async def _read(self, arguments: Any) -> tuple[str, Any]:
        """The answer with its secrets masked, which must be valid too."""
        answer = await self._format.read(arguments)
        if (masked := self._mask(arguments)) is arguments:
            return answer
        try:
            return await self._format.read(masked)
        except InvalidAnswerError:
            raise InvalidAnswerError("$: it contains a secret; leave that value out") from None

    def _fail(self, problem: str) -> None:
        self._failures += 1
        self._problem = problem
