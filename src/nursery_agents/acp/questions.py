"""The questions that an agent has put to the supervisor, and that are not answered yet."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from .._values.ancestry import Caller
from .._values.reports import Asked, Report, Withdrawn

# This takes the value and the error of `Agent.reply`.
OnReply: TypeAlias = Callable[[str | bool | None, str | None], None]


class Questions:
    """Reports questions, and hands each reply to whoever has asked."""

    def __init__(self, report: Callable[[Report], None]) -> None:
        self._report = report
        self._ids = map(str, itertools.count(1))
        self._open: dict[str, OnReply] = {}

    def ask(
        self,
        kind: Literal["approve", "call"],
        name: str,
        arguments: dict[str, Any],
        call_id: str,
        on_reply: OnReply,
        caller: Caller | None = None,
    ) -> str:
        """Report a question, and return its id."""
        question = next(self._ids)
        self._open[question] = on_reply
        self._report(
            Asked(
                id=question,
                kind=kind,
                name=name,
                arguments=arguments,
                call_id=call_id,
                caller=caller,
            )
        )
        return question

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        on_reply = self._open.pop(question, None)
        if on_reply is not None:
            on_reply(value, error)

    def cancel(self, question: str) -> None:
        if question in self._open:
            self._report(Withdrawn(question))
            self.reply(question, None, "It was cancelled.")

    def cancel_all(self) -> None:
        for question in [*self._open]:
            self.cancel(question)
