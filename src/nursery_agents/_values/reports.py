"""What a runner tells the supervisor, besides the events that it passes on."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs
from attrs.validators import instance_of, optional

from .._util.public import public_in
from .ancestry import Caller, ToolsAndModel
from .events import Event
from .lifecycle import State, StopReason
from .policies import Budget
from .timeouts import Timeouts

# Takes a command's arguments, folder, overlay and stdin, and gives its exit code and output.
RunCommand: TypeAlias = Callable[
    [Sequence[str], Path, Mapping[str, str | None], str | None], Awaitable[tuple[int, str]]
]


def _ends_in(*states: State) -> Callable[[object, object, StopReason], None]:
    """Return a validator of a stop reason. Only the supervisor cancels a child or times it out."""

    def check(report: object, field: object, reason: StopReason) -> None:
        if reason.state not in states:
            raise ValueError(
                f"{type(report).__name__} takes a stop reason whose state is "
                f"{' or '.join(states)}, and that of {reason.value!r} is {reason.state}"
            )

    return check


@public_in("nursery_agents.runners")
@attrs.frozen
class Routed:
    """Another runner takes the child. These become the result's `runtime` and `runtime_reason`.

    Attributes:
        run_command: Runs the set-up and the checks, if the child works on another machine. It takes
            a command's arguments, folder, overlay and stdin, and gives its exit code and output.
    """

    runtime: str = attrs.field(validator=instance_of(str))
    reason: str = attrs.field(validator=instance_of(str))
    run_command: RunCommand | None = attrs.field(default=None, repr=False, eq=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen
class Resolved:
    """What the task's `agent` and `context` stand for. Report it on entry, before `start`.

    Attributes:
        cwd: The working folder, if a session brought its own.
        timeouts: The agent file's timeouts, which lie between the supervisor's and the task's.
        honours: What the runner that took the child honours besides "agent" and "context". It
            counts only if the supervisor's runner leaves `ChildRunner.honours` at None.
        tools: For a child of the `subagent` tool, the tools that its agent file leaves it.
        agents: A blocking call that describes each agent file, for a task that delegates.
        env: What the runner lays beneath the task's `env`. The set-up and the checks get it too,
            and its secrets are masked.
        budget: The agent file's budget, for the parts that the task's own leaves open.
        chosen: The tools and the model with which the child runs. Default: those of its task.
    """

    cwd: Path | None = None
    agent_file: Path | None = None
    timeouts: Timeouts | None = None
    honours: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    tools: tuple[str, ...] | None = attrs.field(default=None, kw_only=True)
    agents: Callable[[], dict[str, str]] = attrs.field(default=dict, eq=False, kw_only=True)
    env: Mapping[str, str | None] = attrs.field(factory=dict, repr=False, eq=False, kw_only=True)
    budget: Budget | None = attrs.field(default=None, kw_only=True)
    chosen: ToolsAndModel | None = attrs.field(default=None, repr=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen
class Spawned:
    """The agent has a process. `start` tells it from a later one with the same pid."""

    pid: int
    start: int | None = None


@public_in("nursery_agents.runners")
@attrs.frozen
class Accepted:
    """The agent took the prompt."""


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Asked:
    """The agent waits for `Agent.reply` to this `id`, which no other open question has.

    Attributes:
        kind: Whether a tool may run, what a tool of the supervisor's gives, or what a dialog does.
        name, arguments: The tool's. For a dialog, its kind, and the other fields of `Dialog`.
        timeout: Seconds after which the agent no longer waits.
        caller: The agent's tools, model and conversation, with a call of the `subagent` tool.
    """

    id: str
    kind: Literal["approve", "call", "dialog"]
    name: str
    arguments: dict[str, Any]
    call_id: str = ""
    timeout: float | None = None
    caller: Caller | None = None


@public_in("nursery_agents.runners")
@attrs.frozen
class Withdrawn:
    """The agent no longer waits for the reply to this question."""

    id: str


@public_in("nursery_agents.runners")
@attrs.frozen
class Settled:
    """The agent will do no more by itself. The reason's state is `completed` or `failed`."""

    stop_reason: StopReason = attrs.field(
        converter=StopReason, validator=_ends_in(State.COMPLETED, State.FAILED)
    )
    error: str | None = attrs.field(default=None, validator=optional(instance_of(str)))


@public_in("nursery_agents.runners")
@attrs.frozen
class Failed:
    """The agent cannot go on. The reason's state is `failed`."""

    stop_reason: StopReason = attrs.field(converter=StopReason, validator=_ends_in(State.FAILED))
    error: str = attrs.field(validator=instance_of(str))


@public_in("nursery_agents.runners")
@attrs.frozen
class Exited:
    """The agent's process is gone. If it had not settled, `explanation` becomes the error."""

    exit_code: int | None = attrs.field(validator=optional(instance_of(int)))
    stderr: str = attrs.field(default="", validator=instance_of(str))
    explanation: str = attrs.field(
        default="the agent exited before it settled", validator=instance_of(str)
    )


@public_in("nursery_agents.runners")
@attrs.frozen
class Reaped:
    """Teardown is over. These become the result's fields of the same names."""

    leftovers: int
    survivors: tuple[int, ...] = ()


def add_reaped(one: Reaped, other: Reaped) -> Reaped:
    return Reaped(one.leftovers + other.leftovers, one.survivors + other.survivors)


@public_in("nursery_agents.runners")
@attrs.frozen
class Unsaved:
    """The agent's work could not be kept, so a child that had completed has failed after all."""

    stop_reason: StopReason = attrs.field(converter=StopReason, validator=_ends_in(State.FAILED))
    error: str = attrs.field(validator=instance_of(str))


Report: TypeAlias = (
    Event
    | Routed
    | Resolved
    | Spawned
    | Accepted
    | Asked
    | Withdrawn
    | Settled
    | Failed
    | Exited
    | Reaped
    | Unsaved
)
