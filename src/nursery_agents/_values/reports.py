"""What a runner tells the supervisor, besides the events that it passes on."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs

from .._util.public import public_in
from .descent import Caller, Defaults
from .events import Event
from .lifecycle import StopReason
from .policies import Budget
from .timeouts import Timeouts

# `Commands.run`, for a child whose folder is on another machine.
RunCommand: TypeAlias = Callable[
    [Sequence[str], Path, Mapping[str, str | None], str | None], Awaitable[tuple[int, str]]
]


@public_in("nursery_agents.runners")
@attrs.frozen
class Routed:
    """Another runner takes the child. These become the result's `runtime` and `runtime_reason`."""

    runtime: str
    reason: str
    _run_command: RunCommand | None = attrs.field(default=None, repr=False, eq=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen
class Resolved:
    """The runner honours the task's `agent` and `context`. Report it on entry, before `start`.

    Attributes:
        cwd: The working folder, if a session brought its own.
        timeouts: The named agent's, which lie between the supervisor's and the task's.
        honours: Which of "images", "output_type" and "callbacks" it honours too.
        env: What the runner lays beneath the task's `env`. The set-up and the checks get it too,
            and its secrets are masked.
        budget: The named agent's, for the parts that the task's own leaves open.
        tools, agents: From the runners that honour "delegate", which only ours can: a subagent's
            tools as its named agent leaves them, and a blocking call that describes those agents.
    """

    cwd: Path | None = None
    agent_file: Path | None = None
    timeouts: Timeouts | None = None
    honours: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    tools: tuple[str, ...] | None = attrs.field(default=None, kw_only=True)
    agents: Callable[[], dict[str, str]] = attrs.field(default=dict, eq=False, kw_only=True)
    env: Mapping[str, str | None] = attrs.field(factory=dict, repr=False, eq=False, kw_only=True)
    budget: Budget | None = attrs.field(default=None, kw_only=True)
    _chosen: Defaults | None = attrs.field(default=None, repr=False, kw_only=True)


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
    """

    id: str
    kind: Literal["approve", "call", "dialog"]
    name: str
    arguments: dict[str, Any]
    call_id: str = ""
    timeout: float | None = None
    _caller: Caller | None = None


@public_in("nursery_agents.runners")
@attrs.frozen
class Withdrawn:
    """The agent no longer waits for the reply to this question."""

    id: str


@public_in("nursery_agents.runners")
@attrs.frozen
class Settled:
    """The agent will do no more by itself. The reason's state is `completed` or `failed`."""

    stop_reason: StopReason
    error: str | None = None


@public_in("nursery_agents.runners")
@attrs.frozen
class Failed:
    """The agent cannot go on. The reason's state is `failed`."""

    stop_reason: StopReason
    error: str


@public_in("nursery_agents.runners")
@attrs.frozen
class Exited:
    """The agent's process is gone. If it had not settled, `explanation` becomes the error."""

    exit_code: int | None
    stderr: str = ""
    explanation: str = "the agent exited before it settled"


@public_in("nursery_agents.runners")
@attrs.frozen
class Reaped:
    """Teardown is over. These become the result's fields of the same names."""

    leftovers: int
    survivors: tuple[int, ...] = ()


def add_reaped(one: Reaped, other: Reaped) -> Reaped:
    return Reaped(one.leftovers + other.leftovers, one.survivors + other.survivors)


@attrs.frozen
class Unsaved:
    """Its work could not be kept. So a child that had completed has failed after all."""

    stop_reason: StopReason
    error: str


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
