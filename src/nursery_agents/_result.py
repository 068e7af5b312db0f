"""How a child ended."""

from typing import Any, Generic, Self, cast

import attrs

from ._lifecycle import State, StopReason, Transition
from ._task import AnswerT, TaskRecord
from ._usage import Usage


@attrs.frozen(kw_only=True)
class Result(Generic[AnswerT]):
    """The one result of a child: plain data that round-trips through JSON with cattrs.

    Attributes:
        error: What went wrong, for a person to read. None if the child completed.
        output: The text of the last answer or, if the child was stopped, the latest text.
        messages: The conversation in Pi's message format, without system messages.
        messages_dropped: How many of the oldest messages made room for newer ones.
        model: `provider/id` of the model that answered last.
        context: The context mode: "independent", "forked" or "persistent".
        session: The path of a persistent child's session, for `Persistent`, `Forked` or Pi.
        runtime: The name of the runner that ran it.
        runtime_reason: Why that one, if an `AutoRunner` chose.
        exit_code: 130 if cancelled, 124 if timed out, else the process's own (negative for
            a signal), or None if no process ran or its keeper was lost.
        stderr: The end of the process's stderr.
        cancelled_by: The initiator, if the state is `cancelled`.
        leftovers: How many processes, besides the agent's own, teardown had to signal.
        survivors: The pids of those that outlasted SIGKILL.
        stored: It was committed to the supervisor's store before anybody saw it.
        store_error: Why it was not, although there is a store.
    """

    id: str
    task: TaskRecord
    state: State
    stop_reason: StopReason
    error: str | None
    output: str
    messages: tuple[dict[str, Any], ...] = attrs.field(repr=False)
    messages_dropped: int = attrs.field(repr=False)
    usage: Usage
    model: str | None
    context: str = "independent"
    session: str | None = None
    runtime: str
    runtime_reason: str | None = None
    exit_code: int | None
    stderr: str = attrs.field(repr=False)
    transitions: tuple[Transition, ...] = attrs.field(repr=False)
    cancelled_by: str | None
    leftovers: int = 0
    survivors: tuple[int, ...] = ()
    stored: bool = False
    store_error: str | None = None

    def check(self) -> Self:
        """Return this result if the child completed, and raise `ChildError` if not."""
        if self.state is not State.COMPLETED:
            raise ChildError(self)
        return self

    @property
    def value(self) -> AnswerT:
        """The answer. Raises `ChildError` unless the child completed."""
        return cast("AnswerT", self.check().output)


class ChildError(Exception):
    """Raised by `Result.check()` for a child that did not complete."""

    def __init__(self, result: Result[object]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"child {result.id} {result.state} ({result.stop_reason}): {result.error}"
