"""An agent's tries at a typed answer."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from .._tools.answers import ANSWER_TOOL, AnswerFormat, InvalidAnswerError
from .._values import events
from .._values.lifecycle import StopReason
from .cause import Answer, Cause

_REJECTED_CHARS: Final = 100_000


class Submissions:
    """Follows the calls of the answer tool, of which the last call counts.

    Attributes:
        exhausted: Why the attempt ends, once no try is left. Its text is the last rejected JSON.
    """

    def __init__(self, answer_format: AnswerFormat, tries: int, mask: Callable[[Any], Any]) -> None:
        """`mask` returns JSON data without its secrets, or the very same object if it has none."""
        self.exhausted: Cause | None = None
        self._format = answer_format
        self._mask = mask
        self._tries = tries
        self._failures = 0
        self._rejected: Answer | None = None
        self._running: dict[str, Any] = {}
        self._submitted: list[Any] = []  # None is a possible answer, hence a list.

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.ToolStarted) and event.name == ANSWER_TOOL:
            self._running[event.call_id] = event.arguments
        elif isinstance(event, events.ToolEnded) and event.call_id in self._running:
            # `take` never sees a call that is replaced, and an agent may replace calls without end.
            problem = self._quick_problem(self._submitted[0]) if self._submitted else None
            if problem is not None:
                self._reject(self._submitted[0], problem)
            self._submitted = [self._running.pop(event.call_id)]
            if event.is_error:  # The runner has refused the call, and has shown the agent why.
                arguments = self._submitted.pop()
                # A preview is only the end of the message, which may be a copy of the arguments.
                self._reject(arguments, self._quick_problem(arguments) or event.preview)

    def discard(self) -> None:
        self._submitted.clear()

    async def take(self) -> tuple[str, Any]:
        """Return the answer as JSON and as a value. An `InvalidAnswerError` uses up a try."""
        if not self._submitted:
            problem = f"{ANSWER_TOOL} was not called with a valid answer"
            self._fail(problem)
            raise InvalidAnswerError(problem)
        arguments = self._submitted.pop()
        try:
            answer = await self._read(arguments)
        except InvalidAnswerError as error:
            self._reject(arguments, str(error))
            raise
        self._failures = 0
        self._rejected = None
        return answer

    async def _read(self, arguments: Any) -> tuple[str, Any]:
        """Return the answer with its secrets masked, which must be valid too."""
        data = self._format.unpack(arguments)
        masked = self._mask(data)
        if masked is data:
            return await self._to_keep(data, await self._format.structure(data))
        is_valid_as_written = await self._is_valid(data)
        try:
            # Only these problems are shown: a secret that a problem cuts short cannot be masked.
            value = await self._format.structure(masked)
        except InvalidAnswerError:
            if not is_valid_as_written:
                raise
        else:
            if is_valid_as_written:
                return await self._to_keep(masked, value)
        raise InvalidAnswerError("$: it contains a secret; leave that value out")

    async def _to_keep(self, data: Any, value: Any) -> tuple[str, Any]:
        """Return the JSON from which a resume makes the value again, and the value."""
        fuller = await self._format.make_repeatable(data, value, self._has_secret)
        return _as_json(fuller), value

    def _has_secret(self, data: Any) -> bool:
        return self._mask(data) is not data

    async def _is_valid(self, data: Any) -> bool:
        try:
            await self._format.structure(data)
        except InvalidAnswerError:
            return False
        return True

    def _quick_problem(self, arguments: Any) -> str | None:
        """Say what is wrong with the arguments, if that can be found in a moment."""
        try:
            self._format.check_quickly(self._mask(self._format.unpack(arguments)))
        except InvalidAnswerError as error:
            return str(error)
        return None

    def _reject(self, arguments: Any, problem: str) -> None:
        """Use up a try, and keep the start of the rejected JSON."""
        data = arguments
        with suppress(InvalidAnswerError):
            data = self._format.unpack(arguments)
        self._rejected = None
        with suppress(RecursionError):
            text = _as_json(self._mask(data))  # A secret that is cut short could not be masked.
            is_cut = len(text) > _REJECTED_CHARS
            self._rejected = Answer(f"{text[:_REJECTED_CHARS]}…" if is_cut else text)
        self._fail(problem)

    def _fail(self, problem: str) -> None:
        self._failures += 1
        if self._failures >= self._tries:
            error = f"try {self._tries} of {self._tries} gave no valid answer: {problem}"
            self.exhausted = Cause(StopReason.INVALID_ANSWER, error, answer=self._rejected)


def _as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
