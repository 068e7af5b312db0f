"""The way of each event from a child's runner to all that keeps or counts the event."""

from typing import Final

from .._tools.answers import ANSWER_TOOL
from .._values import events
from .._values.lifecycle import StopReason
from .attempt import AttemptRecord
from .cause import Cause
from .masking import ChildMasker
from .progress import Progress
from .provider_use import ProviderUse
from .spending import Spending
from .timeline import Timeline
from .transcript import Transcript

_NO_PROGRESS: Final = (events.Diagnostic, events.Spent)


class Output:
    """Takes a child's events: masks them, keeps what the result needs, and publishes them.

    Only a typed answer's validation and a parent agent see an event before it is masked. The
    store, the streams and the result therefore agree, and need no masking of their own.

    Attributes:
        has_run_tool: The agent has run a tool, other than the tool for its answer.
    """

    def __init__(self, timeline: Timeline, masking: ChildMasker, spending: Spending) -> None:
        self.has_run_tool = False
        self.progress = Progress()
        self.transcript = Transcript()
        self._timeline = timeline
        self._masking = masking
        self._spending = spending

    def start_afresh(self) -> None:
        """Forget the output of an earlier run, whose conversation does not go on."""
        self.has_run_tool = False
        self.progress = Progress()
        self.transcript = Transcript()

    def forget_tools(self) -> None:
        """Note that the next run starts afresh, and so cannot be said to repeat a tool call."""
        self.has_run_tool = False

    def go_on(self) -> None:
        """Keep the output of an earlier run, none of whose tool calls is still running."""
        self.progress.end_run()

    def observe(
        self, event: events.Event, attempt: AttemptRecord, calls: ProviderUse | None
    ) -> None:
        """Take an event. `calls` is None if another process deals with the child's provider."""
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._masking.note_reply(event)
        masked = self._masking.take(event)
        for each in masked:
            self._keep(each, attempt, calls)
        if not masked:  # A delta that is held back is a sign of progress too.
            self.restart_idle_timeout(attempt)
        if attempt.submissions is not None:
            attempt.submissions.observe(event)
            if attempt.submissions.exhausted is not None:
                attempt.decide(attempt.submissions.exhausted)
        attempt.repeats.observe(event)
        if isinstance(event, events.ToolEnded) and attempt.repeats.error is not None:
            error = f"{attempt.repeats.error}: {attempt.masker.excerpt(event.preview)}"
            attempt.decide(Cause(StopReason.REPEATED_FAILURE, error))
        self._spending.enforce(event)

    def flush(self, attempt: AttemptRecord) -> None:
        """Pass on the text that was held back because it might have begun a secret."""
        for held_back in self._masking.flush():
            self._keep(held_back, attempt, None)

    def restart_idle_timeout(self, attempt: AttemptRecord) -> None:
        attempt.deadlines.restart_idle(in_tool=self.progress.is_in_tool)

    def _keep(self, event: events.Event, attempt: AttemptRecord, calls: ProviderUse | None) -> None:
        self.progress.observe(event)
        if isinstance(event, events.TextDelta):
            self.transcript.add_text(event.text)
        elif isinstance(event, events.MessageEnded):
            self.transcript.add_message(event)
        if calls is not None:
            calls.observe(event)
        if isinstance(event, events.WithUsage):
            self._spending.count(event.usage)
            attempt.count_usage(event.usage, self.transcript.model)
        elif isinstance(event, events.ToolStarted):
            self.has_run_tool |= event.name != ANSWER_TOOL
        elif isinstance(event, events.Retrying):
            attempt.deadlines.expect_silence(event.delay)
        if not isinstance(event, _NO_PROGRESS):
            self.restart_idle_timeout(attempt)
        self._timeline.publish(event)
