"""What a runner tells the supervisor, besides the events that it passes on."""

import operator
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias

import attrs

from .._util.field_types import check_types
from .._util.public import public_in
from .ancestry import Caller, ToolsAndModel
from .events import Event
from .lifecycle import State, StopReason
from .policies import Budget
from .sandbox import GuardedFiles
from .timeouts import Timeouts

# This takes a command's arguments, folder, variables and the agent's answer. It gives the command's
# exit code and output.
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


def _as_pids(pids: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, pids))


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Routed:
    """Another runner takes the child.

    Attributes:
        runtime: That runner's name, which becomes `Result.runtime`.
        reason: Why that runner was chosen, which becomes `Result.runtime_reason`.
        run_command: Runs the set-up and the checks, if the child works on another machine. It takes
            a command's arguments, its folder, the variables to lay over its environment, and the
            agent's answer or None. It gives the command's exit code and output.
    """

    runtime: str
    reason: str
    run_command: RunCommand | None = attrs.field(default=None, repr=False, eq=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen
class Resolved:
    """What the task's `agent` and `context` stand for. Report it on entry, before `start`.

    Attributes:
        cwd: The working folder, if a session brought its own.
        agent_file: The path of the file that the task's `agent` names.
        timeouts: The agent file's timeouts, which lie between the supervisor's and the task's.
        honours: What the runner that took the child can do, beyond what any runner is trusted
            with. This counts only if `ChildRunner.honours` is None.
        tools: For a child of the `subagent` tool, the tools that its agent file leaves it.
        agents: For a task that delegates, a blocking function that gives the description of each
            named agent.
        env: The variables that the runner lays beneath the task's `env`. The set-up and the checks
            get them too, and their secrets are masked.
        budget: The agent file's budget, for the parts that the task's budget leaves open.
        chosen: The tools and the model with which the child runs. Default: the task's choice.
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
    _guarded: GuardedFiles = attrs.field(default=GuardedFiles(), repr=False, kw_only=True)
    _in_settings: Sequence[Mapping[str, str]] = attrs.field(
        default=(), repr=False, eq=False, kw_only=True
    )


def variables_to_mask(resolved: Resolved) -> list[Mapping[str, str | None]]:
    """Return the runner's variables, and those that the agent's own settings give its commands."""
    return [resolved.env, *resolved._in_settings]


def guarded_files_of(resolved: Resolved) -> GuardedFiles:
    """Return what the runner keeps from the sandbox of the set-up and the checks."""
    return resolved._guarded


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Spawned:
    """The agent has a process.

    Attributes:
        start: A stamp of the process's start time, which tells it from a later process with the
            same pid.
    """

    pid: int
    start: int | None = None


@public_in("nursery_agents.runners")
@attrs.frozen
class Accepted:
    """The agent took the prompt."""


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Asked:
    """The agent has a question for the supervisor, and waits for `Agent.reply`.

    Attributes:
        id: The question's id, which no other open question has.
        kind: "approve" asks whether a tool may run, "call" asks for the output of one of the
            supervisor's tools, and "dialog" asks for the answer to a dialog.
        name: The tool's name, or the dialog's kind.
        arguments: The tool's arguments, or the other fields of `Dialog`.
        call_id: The id of the tool call that the question is about.
        timeout: The seconds after which the agent no longer waits.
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
    """The agent no longer waits for the reply to the question with this `id`."""

    id: str


@public_in("nursery_agents.runners")
@attrs.frozen
class Paused:
    """The agent is about to call a model or to run a tool, and waits for the supervisor's leave.

    A runner need not report this. If it does, a limit of the provider and a budget take effect
    before each call. A child that is stopped gets no leave, so `abort` must end the wait.

    Attributes:
        model: The `provider/id` of the model to call, or None before a tool.
        proceed: Lets the agent go on. It must not block, and may be called during the report.
        is_optional: The agent can do without the call, which only keeps a cache warm.
    """

    model: str | None
    proceed: Callable[[], None] = attrs.field(repr=False, eq=False)
    is_optional: bool = attrs.field(default=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Remembered:
    """The conversation of a child that is not persistent has grown.

    The supervisor masks and keeps the lines. To go on with the conversation, it opens the child
    again with a file of these lines as a `Forked` context. Report nothing until the model has
    replied, so that a run which got no reply leaves no trace.

    Attributes:
        lines: Whole lines of JSON, in the format of the runner's session files.
        is_whole: The lines are the whole conversation, and replace all earlier lines.
    """

    lines: str = attrs.field(repr=False)
    is_whole: bool = attrs.field(default=False, kw_only=True)


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Settled:
    """The agent will do no more by itself.

    Attributes:
        stop_reason: A reason whose state is `completed` or `failed`. Others raise `ValueError`.
        error: What went wrong, if the agent failed.
    """

    stop_reason: StopReason = attrs.field(
        converter=StopReason, validator=_ends_in(State.COMPLETED, State.FAILED)
    )
    error: str | None = None


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Failed:
    """The agent cannot go on.

    Attributes:
        stop_reason: A reason whose state is `failed`. Others raise `ValueError`.
    """

    stop_reason: StopReason = attrs.field(converter=StopReason, validator=_ends_in(State.FAILED))
    error: str


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Exited:
    """The agent's process is gone.

    Attributes:
        exit_code: The process's code, which is negative for a signal. None if it is not known.
        stderr: The end of the process's stderr.
        explanation: The child's error, if the agent had not settled.
    """

    exit_code: int | None
    stderr: str = ""
    explanation: str = "the agent exited before it settled"


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Reaped:
    """The teardown is over. Both fields are added to the result's fields of the same names.

    Attributes:
        leftovers: How many processes, besides the agent's own, had to be signalled.
        survivors: The pids of the processes that outlasted SIGKILL.
    """

    leftovers: int
    survivors: tuple[int, ...] = attrs.field(default=(), converter=_as_pids)


NOTHING_REAPED: Final = Reaped(0)


def add_reaped(one: Reaped, other: Reaped) -> Reaped:
    return Reaped(one.leftovers + other.leftovers, one.survivors + other.survivors)


@public_in("nursery_agents.runners")
@attrs.frozen(field_transformer=check_types)
class Unsaved:
    """The agent's work could not be kept, so a child that had completed has failed after all.

    Attributes:
        stop_reason: A reason whose state is `failed`. Others raise `ValueError`.
    """

    stop_reason: StopReason = attrs.field(converter=StopReason, validator=_ends_in(State.FAILED))
    error: str


Report: TypeAlias = (
    Event
    | Routed
    | Resolved
    | Spawned
    | Accepted
    | Asked
    | Withdrawn
    | Paused
    | Remembered
    | Settled
    | Failed
    | Exited
    | Reaped
    | Unsaved
)
