"""The event classes, which `nursery_agents.events` makes public."""

import time
from typing import Any, Literal, TypeAlias

import attrs

from .._util.public import public_in
from .._util.text import one_line
from .lifecycle import State, StopReason
from .usage import Usage


@attrs.frozen(kw_only=True)
class _Event:
    child_id: str
    at: float = attrs.field(factory=time.time)


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class StateChanged(_Event):
    """The child entered `state`. A terminal state comes with its `stop_reason`."""

    type: Literal["state_changed"] = "state_changed"
    state: State
    stop_reason: StopReason | None = None


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class TextDelta(_Event):
    """The next piece of the text that the model is writing."""

    type: Literal["text_delta"] = "text_delta"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class ThinkingDelta(_Event):
    """The next piece of the model's reasoning."""

    type: Literal["thinking_delta"] = "thinking_delta"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class MessageEnded(_Event):
    """A message is whole. `role` is "user", "assistant", "toolResult" or an extension's own.

    Attributes:
        message: The message in the agent program's own format. The supervisor only keeps it.
        outcome: How a model's message ended. "cut_off" is at the token limit.
        error: The start of what the provider said, if the outcome is "error".
    """

    type: Literal["message_ended"] = "message_ended"
    role: str
    text: str
    message: dict[str, Any]
    usage: Usage = attrs.field(factory=Usage)
    model: str | None = None
    outcome: Literal["complete", "cut_off", "error", "aborted"] = "complete"
    error: str | None = None


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class ToolStarted(_Event):
    """A tool call began. Several may run at once."""

    type: Literal["tool_started"] = "tool_started"
    call_id: str
    name: str
    arguments: Any

    @property
    def summary(self) -> str:
        """A short line such as "bash: make test"."""
        arguments = self.arguments if isinstance(self.arguments, dict) else {}
        telling_first = (*map(arguments.get, ("command", "pattern", "path")), *arguments.values())
        subject = next((value for value in telling_first if isinstance(value, str)), "")
        return one_line(f"{self.name}: {subject}", 80).removesuffix(":")


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class ToolUpdated(_Event):
    """The end of a tool's output so far. It replaces the last preview."""

    type: Literal["tool_updated"] = "tool_updated"
    call_id: str
    preview: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class ToolEnded(_Event):
    """A tool call ended. The agent sees an error, and usually goes on."""

    type: Literal["tool_ended"] = "tool_ended"
    call_id: str
    preview: str
    is_error: bool


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Retrying(_Event):
    """A model call failed, and the agent will try again in `delay` seconds."""

    type: Literal["retrying"] = "retrying"
    attempt: int
    delay: float
    error: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Compacted(_Event):
    """The agent summarised its conversation to make room, at the cost of `usage`."""

    type: Literal["compacted"] = "compacted"
    usage: Usage


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Checked(_Event):
    """The task's `verify` has run. `preview` is the end of what it said."""

    type: Literal["checked"] = "checked"
    passed: bool
    seconds: float
    preview: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Activity(_Event):
    """Any other sign of progress. `name` is the backend's own word for it."""

    type: Literal["activity"] = "activity"
    name: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Diagnostic(_Event):
    """A remark for a person, such as an extension's error. It is no sign of progress."""

    type: Literal["diagnostic"] = "diagnostic"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True)
class Missed(_Event):
    """This subscriber came late or fell behind. `counts` has what it lost here, by `type`."""

    type: Literal["missed"] = "missed"
    counts: dict[str, int]


Event: TypeAlias = (
    StateChanged
    | TextDelta
    | ThinkingDelta
    | MessageEnded
    | ToolStarted
    | ToolUpdated
    | ToolEnded
    | Retrying
    | Compacted
    | Checked
    | Activity
    | Diagnostic
    | Missed
)
