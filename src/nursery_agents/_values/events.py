"""The event classes, which `nursery_agents.events` makes public."""

import time
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import attrs

from .._util.field_types import check_types
from .._util.public import public_in
from .._util.text import one_line
from .lifecycle import State, StopReason
from .provider_errors import ProviderError
from .usage import NO_USAGE, Usage

CORRECTION: Final = "correction"  # This is a purpose of `Spent`.


@attrs.frozen(kw_only=True, field_transformer=check_types)
class _Event:
    """The fields that every event has.

    Attributes:
        child_id: The id of the child that the event is about.
        at: When the event happened, in seconds since the epoch.
        key: The `key` of the child's task. The supervisor fills this in.
        group: The name of the child's group or batch, which its subagents share. The supervisor
            fills this in.
    """

    child_id: str
    at: float = attrs.field(factory=time.time)
    key: str | None = None
    group: str | None = None


class Labels(NamedTuple):
    """What each event of one child says of that child, besides its id."""

    key: str | None = None
    group: str | None = None

    def put_on(self, event: _Event) -> None:
        """Label an event that no subscriber has yet. A copy would double the cost of a delta."""
        object.__setattr__(event, "key", self.key)
        object.__setattr__(event, "group", self.group)


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class StateChanged(_Event):
    """The child entered `state`. A terminal state comes with its `stop_reason`."""

    type: Literal["state_changed"] = "state_changed"
    state: State
    stop_reason: StopReason | None = None


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class TextDelta(_Event):
    """The next piece of the text that the model is writing.

    Pieces that arrive in a burst may be merged into one event.
    """

    type: Literal["text_delta"] = "text_delta"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class ThinkingDelta(_Event):
    """The next piece of the model's reasoning.

    Pieces that arrive in a burst may be merged into one event.
    """

    type: Literal["thinking_delta"] = "thinking_delta"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class MessageEnded(_Event):
    """A whole message was added to the conversation.

    Attributes:
        role: "user", "assistant", "toolResult", or a role that an extension has defined.
        text: The message's text, without its tool calls, reasoning or images.
        message: The message in the agent program's own format. The supervisor only keeps it.
        usage: What the model call that wrote the message used.
        is_cost_billed: The provider itself has named the cost, so a cost of 0 is no missing price.
        model: The `provider/id` of the model that wrote the message, if a model did.
        outcome: How a model's message ended. "cut_off" is at the token limit.
            A log that an earlier version wrote has "complete" for every message.
        error: The start of what the provider said, if the outcome is "error".
        provider_error: What that error means. If a runner leaves this out, the supervisor goes by
            the error's text.
    """

    type: Literal["message_ended"] = "message_ended"
    role: str
    text: str
    message: dict[str, Any]
    usage: Usage = NO_USAGE
    is_cost_billed: bool = False
    model: str | None = None
    outcome: Literal["complete", "cut_off", "error", "aborted"] = "complete"
    error: str | None = None
    provider_error: ProviderError | None = None


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class ToolStarted(_Event):
    """A tool call began. Several calls may run at once.

    Attributes:
        call_id: The id that the call's later events have too.
        name: The tool's name.
        arguments: The JSON data that the model passed, which may not fit the tool.
    """

    type: Literal["tool_started"] = "tool_started"
    call_id: str
    name: str
    arguments: Any

    @property
    def summary(self) -> str:
        """A short line such as "bash: make test"."""
        return one_line(f"{self.name}: {subject_of(self.arguments)}", 80).removesuffix(":")


def subject_of(arguments: object) -> str:
    """Return the argument that says most about a tool call, such as its command or its path."""
    named = arguments if isinstance(arguments, dict) else {}
    candidates = (*map(named.get, ("command", "pattern", "path")), *named.values())
    return next((value for value in candidates if isinstance(value, str)), "")


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class ToolUpdated(_Event):
    """A running tool wrote more output.

    Attributes:
        preview: The end of the tool's output so far. It replaces the previous preview.
    """

    type: Literal["tool_updated"] = "tool_updated"
    call_id: str
    preview: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class ToolEnded(_Event):
    """A tool call ended.

    Attributes:
        preview: The end of the tool's output.
        is_error: The call failed. The agent sees the error, and usually goes on.
    """

    type: Literal["tool_ended"] = "tool_ended"
    call_id: str
    preview: str
    is_error: bool


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Retrying(_Event):
    """A model call failed, and the agent will try the call again.

    Attributes:
        attempt: The number of this retry, counted from 1.
        delay: The seconds that the agent waits first.
        error: What the provider said.
    """

    type: Literal["retrying"] = "retrying"
    attempt: int
    delay: float
    error: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Compacted(_Event):
    """The agent summarised its conversation to make room, at the cost of `usage`."""

    type: Literal["compacted"] = "compacted"
    usage: Usage


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Spent(_Event):
    """The agent paid for a model call that added no message. This is no sign of progress.

    Attributes:
        purpose: The agent program's word for the call, such as "cache_warm". With
            "late_report" the usage belongs to an earlier message. With "correction", tokens that
            had been estimated as input have turned out to be of other kinds, and only then can
            `usage.input_tokens` be negative.
    """

    type: Literal["spent"] = "spent"
    usage: Usage
    purpose: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Checked(_Event):
    """The agent's work was checked, by the task's `verify` or by its worktree's checks.

    Attributes:
        seconds: How long the check took.
        preview: The end of the failure's text. It is empty if the check passed.
    """

    type: Literal["checked"] = "checked"
    passed: bool
    seconds: float
    preview: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Activity(_Event):
    """A sign of progress that has no class of its own, such as an event of an unknown kind.

    Attributes:
        name: The agent program's or the supervisor's word for what happened.
    """

    type: Literal["activity"] = "activity"
    name: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Diagnostic(_Event):
    """A remark for a person, which does not count as a sign of progress.

    Examples are an extension's notice or error, a cancelled dialog and a stray line of output.
    """

    type: Literal["diagnostic"] = "diagnostic"
    text: str


@public_in("nursery_agents.events")
@attrs.frozen(kw_only=True, field_transformer=check_types)
class Missed(_Event):
    """The subscriber missed some events here, because it came late or fell behind.

    Attributes:
        counts: The number of missed events of each `type`.
    """

    type: Literal["missed"] = "missed"
    counts: dict[str, int]


Delta: TypeAlias = TextDelta | ThinkingDelta
WithUsage: TypeAlias = MessageEnded | Compacted | Spent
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
    | Spent
    | Checked
    | Activity
    | Diagnostic
    | Missed
)
