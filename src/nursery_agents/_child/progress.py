"""A live child's status, latest text and tool calls, as its handle shows them."""

from typing import Final, Literal

import attrs

from .._util.public import public_in
from .._values import events
from .._values.sizes import PREVIEW_CHARS

_KEPT_TOOL_CALLS: Final = 256


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class ToolCall:
    """One tool call of an agent.

    Attributes:
        summary: A short line such as "bash: make test".
        state: "running", "done" or "error".
        preview: The end of the tool's output so far.
    """

    id: str
    name: str
    summary: str
    state: Literal["running", "done", "error"] = "running"
    preview: str = ""


class Progress:
    """A view of a child's events that takes bounded memory."""

    def __init__(self) -> None:
        self.preview = ""
        self.tool_calls: dict[str, ToolCall] = {}
        self._running: dict[str, ToolCall] = {}
        self._doing = "waiting for the model"
        self._in_message = False

    @property
    def running_tool(self) -> ToolCall | None:
        """The latest call that has not ended."""
        return next(reversed(self._running.values())) if self._running else None

    @property
    def is_in_tool(self) -> bool:
        return bool(self._running)

    @property
    def status(self) -> str:
        tool = self.running_tool
        return self._doing if tool is None else tool.summary

    def end_run(self) -> None:
        """Note that the agent's process has ended, and with it each call that was running."""
        for call in self._running.values():
            self.tool_calls[call.id] = attrs.evolve(call, state="error")
        self._running.clear()
        self._doing = "waiting for the model"
        self._in_message = False

    def observe(self, event: events.Event) -> None:
        match event:
            case events.TextDelta():
                so_far = self.preview if self._in_message else ""
                self.preview = (so_far + event.text)[-PREVIEW_CHARS:]
                self._in_message = True
                self._doing = "writing"
            case events.ThinkingDelta():
                self._doing = "thinking"
            case events.MessageEnded(role="assistant"):
                self.preview = event.text[-PREVIEW_CHARS:] or self.preview
                self._in_message = False
                self._doing = "waiting for the model"
            case events.Activity(name="verifying" | "setting_up"):
                self._doing = event.name.replace("_", " ")
            case events.Checked():
                self._doing = "waiting for the model"
            case events.Retrying():
                self._doing = f"retry {event.attempt} after {event.delay:g} s"
            case events.ToolStarted():
                self._start_call(event)
            case events.ToolUpdated():
                self._update_call(event, "running")
            case events.ToolEnded():
                self._update_call(event, "error" if event.is_error else "done")
                self._running.pop(event.call_id, None)

    def _start_call(self, event: events.ToolStarted) -> None:
        call = ToolCall(id=event.call_id, name=event.name, summary=event.summary)
        self._running[call.id] = self.tool_calls[call.id] = call
        if len(self.tool_calls) > _KEPT_TOOL_CALLS:
            ended = (call_id for call_id in self.tool_calls if call_id not in self._running)
            oldest = next(ended, next(iter(self.tool_calls)))
            del self.tool_calls[oldest]
            self._running.pop(oldest, None)

    def _update_call(
        self,
        event: events.ToolUpdated | events.ToolEnded,
        state: Literal["running", "done", "error"],
    ) -> None:
        if event.call_id in self._running:
            self.tool_calls[event.call_id] = attrs.evolve(
                self.tool_calls[event.call_id], state=state, preview=event.preview[-PREVIEW_CHARS:]
            )
