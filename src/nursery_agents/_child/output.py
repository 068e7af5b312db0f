"""The way of each event from a child's runner to all that keeps or counts the event."""

from collections.abc import Callable

from .._tools.answers import ANSWER_TOOL
from .._values import events
from .._values.lifecycle import StopReason
from .attempt import AttemptRecord
from .cause import Cause
from .masking import ChildMasker
from .progress import Progress
from .spending import Spending
from .timeline import Timeline
from .transcript import Transcript


class Output:
    """Takes a child's events: masks them, keeps what the result needs, and publishes them.

    Only a typed answer's validation and a parent agent see an event before it is masked. The
    store, the streams and the result therefore agree, and need no masking of their own.

    Attributes:
        has_run_tool: The agent has run a tool, other than the tool for its answer.
    """

    def __init__(
        self,
        timeline: Timeline,
        masking: ChildMasker,
        spending: Spending,
        tell_provider: Callable[[events.Event], None],
    ) -> None:
        self.has_run_tool = False
        self.progress = Progress()
        self.transcript = Transcript()
        self._timeline = timeline
        self._masking = masking
        self._spending = spending
        self._tell_provider = tell_provider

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

    def observe(self, event: events.Event, attempt: AttemptRecord) -> None:
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._masking.note_reply(event)
        masked = self._masking.take(event)
        for each in masked:
            self._keep(each, attempt)
        if not masked:  # A delta that is held back is a sign of progress too.
            self.restart_idle_timeout(attempt)
        if attempt.submissions is not None:
            attempt.submissions.observe(event)
            if attempt.submissions.exhausted is not None:
                attempt.decide(attempt.submissions.exhausted)
        attempt.repeats.observe(event)
        if attempt.repeats.error is not None and isinstance(event, events.ToolEnded):
            error = f"{attempt.repeats.error}: {attempt.masker.excerpt(event.preview)}"
            attempt.decide(Cause(StopReason.REPEATED_FAILURE, error))
        self._spending.enforce(event)

    def flush(self, attempt: AttemptRecord) -> None:
        """Pass on the text that was held back because it might have begun a secret."""
        for held_back in self._masking.flush():
            self._keep(held_back, attempt)

    def restart_idle_timeout(self, attempt: AttemptRecord) -> None:
        attempt.deadlines.restart_idle(in_tool=self.progress.is_in_tool)

    def _keep(self, event: events.Event, attempt: AttemptRecord) -> None:
        self.progress.observe(event)
        self.transcript.observe(event)
        self._tell_provider(event)
        if isinstance(event, events.WithUsage):
            self._spending.count(event.usage)
            attempt.count_usage(event.usage, self.transcript.model)
        elif isinstance(event, events.ToolStarted):
            self.has_run_tool |= event.name != ANSWER_TOOL
        elif isinstance(event, events.Retrying):
            attempt.deadlines.expect_silence(event.delay)
        if not isinstance(event, events.Diagnostic | events.Spent):
            self.restart_idle_timeout(attempt)
        self._timeline.publish(event)
