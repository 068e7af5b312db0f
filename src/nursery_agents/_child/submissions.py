"""An agent's tries at a typed answer."""

from collections.abc import Callable
from typing import Any

from .._tools.answers import ANSWER_TOOL, AnswerFormat, InvalidAnswerError
from .._values import events


class Submissions:
    """Follows the calls of the answer tool, of which the last call counts."""

    def __init__(self, answer_format: AnswerFormat, tries: int, mask: Callable[[Any], Any]) -> None:
        """`mask` returns JSON data without its secrets, or the very same object if it has none."""
        self._format = answer_format
        self._mask = mask
        self._tries = tries
        self._failures = 0
        self._problem = ""
        self._running: dict[str, Any] = {}
        self._submitted: list[Any] = []  # None is a possible answer, hence a list.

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
            # `take` never sees a call that is replaced, and an agent may replace calls without end.
            problem = self._quick_problem(self._submitted[0]) if self._submitted else None
            if problem is not None:
                self._fail(problem)
            self._submitted = [self._running.pop(event.call_id)]
            if event.is_error:  # The runner has refused the call, and has shown the agent why.
                # A preview is only the end of the message, which may be a copy of the arguments.
                self._fail(self._quick_problem(self._submitted.pop()) or event.preview)

    def discard(self) -> None:
        self._submitted.clear()

    async def take(self) -> tuple[str, Any]:
        """Return the answer as JSON and as a value. An `InvalidAnswerError` uses up a try."""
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
        """Return the answer with its secrets masked, which must be valid too."""
        arguments = self._format.within_limits(arguments)
        masked = self._mask(arguments)
        if masked is arguments:
            return await self._format.read(arguments)
        is_valid_as_written = await self._is_valid(arguments)
        try:
            # Only these problems are shown: a secret that a problem cuts short cannot be masked.
            answer = await self._format.read(masked)
        except InvalidAnswerError:
            if not is_valid_as_written:
                raise
        else:
            if is_valid_as_written:
                return answer
        raise InvalidAnswerError("$: it contains a secret; leave that value out")

    async def _is_valid(self, arguments: Any) -> bool:
        try:
            await self._format.read(arguments)
        except InvalidAnswerError:
            return False
        return True

    def _quick_problem(self, arguments: Any) -> str | None:
        """Say what is wrong with the arguments, if that can be found in a moment."""
        try:
            self._format.check_quickly(self._mask(self._format.within_limits(arguments)))
        except InvalidAnswerError as error:
            return str(error)
        return None

    def _fail(self, problem: str) -> None:
        self._failures += 1
        self._problem = problem
