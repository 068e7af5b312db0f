"""Reports one turn of an agent, from a prompt to its reply, as our events.

The protocol has a stream of text and tool calls, and no messages. So a message ends where a tool
call begins, and the text after the last call is the answer. Messages have the shape of Pi's.
"""

from collections.abc import Callable
from typing import Final, Literal, NamedTuple

import attrs

from .._tools.answers import ANSWER_TOOL
from .._util.json_fields import Record
from .._values import events
from .._values.events import CORRECTION
from .._values.lifecycle import StopReason
from .._values.provider_errors import ProviderError
from .._values.reports import Report, Settled
from .._values.sizes import PREVIEW_CHARS, short_diagnostic
from .._values.usage import Usage

_MAX_TEXT_CHARS: Final = 64 * 1024 * 1024
_Outcome = Literal["complete", "cut_off", "error", "aborted"]
_OUTCOMES: Final[dict[StopReason, _Outcome]] = {
    StopReason.TOKEN_LIMIT: "cut_off",
    StopReason.MODEL_ERROR: "error",
    StopReason.ABORTED: "aborted",
    StopReason.BUDGET_EXCEEDED: "aborted",
}
# No tool can end a turn, so the model is called once more after a typed answer. That call is paid
# for, but how it goes must not cost the child its answer.
_HARMLESS_AFTER_ANSWER: Final = (
    StopReason.FINISHED,
    StopReason.MODEL_ERROR,
    StopReason.TOKEN_LIMIT,
    StopReason.BUDGET_EXCEEDED,
)


class Ending(NamedTuple):
    """How a turn ended.

    Attributes:
        provider_error: For a `model_error`. With None, the supervisor goes by the error's text.
    """

    stop_reason: StopReason
    error: str | None = None
    provider_error: ProviderError | None = None


CUT_OFF: Final = Ending(StopReason.TOKEN_LIMIT, "the answer was cut off at the token limit")


class Turn:
    """The events of one turn.

    Attributes:
        model: The `provider/id` of the model that is at work.
        counted: What has been passed to `count` in this turn.
    """

    def __init__(self, child_id: str, report: Callable[[Report], None], model: str) -> None:
        self.model = model
        self.counted = Usage()
        self._child_id = child_id
        self._report = report
        self._pieces: list[str] = []
        self._chars = 0
        self._unreported = Usage()
        self._may_get_cost = True
        self._has_answer = False  # The latest call has given the typed answer.
        self._is_message_open = True  # A model call is under way, or is the next step.
        self._running: dict[str, str] = {}  # The name of each call's tool.

    @property
    def text(self) -> str:
        """The text of the message that is being written."""
        return "".join(self._pieces)

    def add_prompt(self, text: str) -> None:
        self._add_message("user", text, {})

    def add_text(self, text: str) -> None:
        self._chars += len(text)
        if self._chars > _MAX_TEXT_CHARS:
            raise TypeError(f"the text grows past {_MAX_TEXT_CHARS:,} characters")
        if text:
            self._pieces.append(text)
            self._is_message_open = True
            if self._has_answer:
                self.note_activity("closing_words")
            else:
                self._report(events.TextDelta(child_id=self._child_id, text=text))

    def drop_text(self) -> None:
        """Forget the text of the message that is being written, since it is not the model's."""
        self._pieces = []
        self._chars = 0

    def add_thought(self, text: str) -> None:
        if self._has_answer:
            self.note_activity("closing_words")
        else:
            self._report(events.ThinkingDelta(child_id=self._child_id, text=text))

    def note_activity(self, name: str) -> None:
        self._report(events.Activity(child_id=self._child_id, name=name))

    def note_retry(self, attempt: int, delay: float, error: str) -> None:
        if self._has_answer:
            self.note_activity("closing_words")
            return
        child_id = self._child_id
        self._report(events.Retrying(child_id=child_id, attempt=attempt, delay=delay, error=error))

    def remark(self, text: str) -> None:
        self._report(short_diagnostic(self._child_id, text))

    def use_model(self, model: str) -> None:
        self.model = model

    def count(self, usage: Usage) -> None:
        """Add tokens and dollars, which are reported with the next message's end."""
        self.counted += usage
        self._unreported += usage

    def count_late(self, usage: Usage) -> None:
        """Do `count`, and report the usage at once if its message has already ended."""
        self.count(usage)
        if usage != Usage() and not self._is_message_open:
            self._report_as_spent("late_report")

    def note_missing_price(self) -> None:
        """Note that the model has no price, so that no cost is to be expected later."""
        self._may_get_cost = False

    def correct(self, usage: Usage) -> None:
        """Add what an estimate has missed. This may move tokens from the input to other kinds."""
        if (self._unreported + usage).total_tokens < 0:  # What has been reported stays spent.
            return
        self.count(attrs.evolve(usage, cost=max(usage.cost, -self._unreported.cost)))
        if self._unreported.input_tokens < 0:  # No message may have a negative count.
            self._report_as_spent(CORRECTION)

    def end_message(self, call: Record | None = None) -> None:
        """End the model's message, if one is open, because the agent goes on with a tool."""
        if self._is_message_open:
            # The message's cost may be known only at the end of the turn.
            self._end_message("complete", call=call, is_cost_billed=self._may_get_cost)

    def start_call(self, call_id: str, name: str, arguments: object) -> None:
        self._running[call_id] = name
        self._has_answer = False
        child_id = self._child_id
        self._report(
            events.ToolStarted(child_id=child_id, call_id=call_id, name=name, arguments=arguments)
        )

    def update_call(self, call_id: str, output: str) -> None:
        preview = output[-PREVIEW_CHARS:]
        self._report(events.ToolUpdated(child_id=self._child_id, call_id=call_id, preview=preview))

    def end_call(self, call_id: str, output: str, *, is_error: bool) -> None:
        if call_id not in self._running:
            return
        name = self._running.pop(call_id)
        self._has_answer |= name == ANSWER_TOOL
        preview = output[-PREVIEW_CHARS:]
        self._report(
            events.ToolEnded(
                child_id=self._child_id, call_id=call_id, preview=preview, is_error=is_error
            )
        )
        more = {"toolCallId": call_id, "toolName": name, "isError": is_error}
        self._add_message("toolResult", output, more)

    def expect_message(self) -> None:
        """Note that the model has been asked again, although it has written no text."""
        self._is_message_open = True

    def end(self, ending: Ending) -> Settled:
        """Report the last message, and return the verdict on the turn."""
        outcome = _OUTCOMES.get(ending.stop_reason, "complete")
        for call_id in [*self._running]:
            self.end_call(call_id, "The turn ended before the call did.", is_error=True)
        # The last message is also where a missing price or count of tokens comes to light.
        has_usage = self._may_get_cost and (self.counted.total_tokens or outcome == "error")
        if self._has_answer and has_usage and ending.stop_reason in _HARMLESS_AFTER_ANSWER:
            self.count(Usage(turns=int(outcome != "error")))
            self._report_as_spent("closing_words")
            return Settled(StopReason.EMPTY_ANSWER, "the model gave a typed answer, and no text")
        is_empty = not self.text.strip()
        self._end_message(outcome, ending=ending, is_cost_billed=self.counted.cost > 0)
        if ending.stop_reason is StopReason.FINISHED and is_empty:
            return Settled(StopReason.EMPTY_ANSWER, "the model's last message has no text")
        return Settled(ending.stop_reason, ending.error)

    def _end_message(
        self,
        outcome: _Outcome,
        *,
        is_cost_billed: bool,
        call: Record | None = None,
        ending: Ending | None = None,
    ) -> None:
        text = self.text
        content: list[Record] = [{"type": "text", "text": text}] if text else []
        if call is not None:
            content.append({"type": "toolCall", **call})
        is_model_call = bool(content) or outcome in ("complete", "cut_off")
        usage = self._unreported + Usage(turns=int(is_model_call))
        error = (ending.error or "")[:PREVIEW_CHARS] if ending and outcome == "error" else None
        self.drop_text()
        self._unreported = Usage()
        self._is_message_open = False
        self._report(
            events.MessageEnded(
                child_id=self._child_id,
                role="assistant",
                text=text,
                message={"role": "assistant", "content": content},
                usage=usage,
                is_cost_billed=is_cost_billed,
                model=self.model,
                outcome=outcome,
                error=error,
                provider_error=ending.provider_error if ending else None,
            )
        )

    def _report_as_spent(self, purpose: str) -> None:
        usage, self._unreported = self._unreported, Usage()
        self._report(events.Spent(child_id=self._child_id, usage=usage, purpose=purpose))

    def _add_message(self, role: str, text: str, more: Record) -> None:
        message = {"role": role, **more, "content": [{"type": "text", "text": text}]}
        self._report(
            events.MessageEnded(child_id=self._child_id, role=role, text=text, message=message)
        )
