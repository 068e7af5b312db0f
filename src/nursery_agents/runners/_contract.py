"""The contract between a supervisor and a runner, which is the library's extension point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Final

import attrs

from .._tools.answers import answer_format
from .._tools.subagent_tool import offered_tools
from .._util.deadline import give_time_back
from .._util.public import public_in
from .._util.services import Services
from .._values.ancestry import Ancestry, Caller, ToolsAndModel
from .._values.lifecycle import StopReason
from .._values.reports import (
    Accepted,
    Asked,
    Exited,
    Failed,
    Paused,
    Reaped,
    Remembered,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Unsaved,
    Withdrawn,
)
from .._values.task import Task, unmet_need

__all__ = [
    "Accepted",
    "Agent",
    "Ancestry",
    "Asked",
    "Caller",
    "ChildRunner",
    "Exited",
    "Failed",
    "Launch",
    "Paused",
    "Reaped",
    "Remembered",
    "Report",
    "Resolved",
    "Routed",
    "Services",
    "Settled",
    "Spawned",
    "ToolsAndModel",
    "Unsaved",
    "Withdrawn",
]

# A runner that declares nothing is trusted with the first of these lists, and with the second too
# if it reports `Resolved`.
HONOURED_ON_TRUST: Final = ("env", "model", "thinking", "tools", "system_prompt", "isolated")
HONOURED_BY_RESOLVING: Final = ("agent", "context")
_WORDS_FOR_NEEDS: Final = {
    ("tools", "callbacks"): "Python function in tools",
    ("instruction_files", "instruction_files"): "instruction_files=False",
    ("harness", "harness"): "harness other than Pi",
    ("model", "model_options"): "Model, only a model's name",
}


@public_in("nursery_agents.runners")
@attrs.frozen
class Launch:
    """One child, as a runner gets it.

    Attributes:
        child_id: The child's id, which each event that the runner reports must carry.
        task: The task, whose `cwd` is absolute. Its context is never `Continued`.
        report: Takes each event and report as it happens, during teardown too. It never waits.
        services: Holds what a supervisor's children share, such as a pool of processes.
        cwd_is_default: The caller named no `cwd`.
        needs_price: The child has a budget of cost, so a model with no price is best refused.
        folder_lock: In a worktree, a descriptor to keep open while any process of the child lives.
        ancestry: The children above a subagent.
        earlier_endings: The stop reason of each earlier attempt of this child.
        saves_before_tools: The conversation must outlast a kill. So before a tool runs, report
            `Remembered` and then `Paused`.
    """

    child_id: str
    task: Task[object]
    report: Callable[[Report], None]
    services: Services = attrs.field(repr=False, eq=False, kw_only=True)
    cwd_is_default: bool = attrs.field(default=False, kw_only=True)
    needs_price: bool = attrs.field(default=False, kw_only=True)
    folder_lock: int | None = attrs.field(default=None, kw_only=True)
    ancestry: Ancestry = attrs.field(default=Ancestry(), kw_only=True)
    earlier_endings: tuple[StopReason, ...] = attrs.field(default=(), kw_only=True)
    saves_before_tools: bool = attrs.field(default=False, kw_only=True)

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """Tools that the supervisor runs, in the form of `answer_tool`. Report calls as `Asked`."""
        return offered_tools(self.task.tools, delegates=self.task.delegate)

    @property
    def answer_tool(self) -> dict[str, Any] | None:
        """For a typed answer: the `name`, `description` and `parameters` of a tool to offer.

        A call of this tool does nothing but end the run. The supervisor reads the call's arguments.
        """
        kind = self.task.output_type
        return None if kind is None else answer_format(kind).tool


@public_in("nursery_agents.runners")
class Agent(ABC):
    """The agent of one open child. It reports failures through `Launch.report`, never raising."""

    @abstractmethod
    async def start(self) -> None:
        """Start the agent's process or session, or report `Failed`. This may be cancelled."""

    @abstractmethod
    def prompt(self, text: str) -> None:
        """Begin a run. Report `Accepted`, events, and then `Settled`, `Failed` or `Exited`.

        After `Settled`, this method is called again if the work fails its checks.
        """

    @abstractmethod
    async def steer(self, text: str) -> bool:
        """Queue `text` for the next model call. Return False if the run ended first."""

    @abstractmethod
    async def follow_up(self, text: str) -> bool:
        """Queue `text` for when the agent would stop. Return False if the run ended first."""

    @abstractmethod
    async def abort(self) -> None:
        """Drop queued messages, stop the run if there is one, and wait until it has stopped.

        The supervisor never calls this method. It stops a child by leaving the block of
        `ChildRunner.open`, whose exit is the place to call this method.
        """

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        """Answer an `Asked`, by its id. Only a runner that honours "callbacks" needs this.

        An `error` denies an approval, fails a tool and cancels a dialog. A question that is open
        when the child is stopped gets no reply, so `abort` must end the wait.
        """
        raise NotImplementedError

    async def catch_up(self, late: float) -> None:
        """Report what is pending. Called `late` seconds after a deadline, before it counts.

        A late call means that the event loop was blocked, so nobody has read this agent's pipes.
        The default gives the runner's tasks that time back, up to a second. The child's timeouts
        wait for this method, so its time must be bounded.
        """
        await give_time_back(late)


@public_in("nursery_agents.runners")
class ChildRunner(ABC):
    """Opens children for a supervisor.

    Attributes:
        name: Becomes `Result.runtime`, unless the runner reports `Routed`.
        honours: What the runner can do. A task that needs more is refused before it is queued. The
            names are the fields "env", "model", "thinking", "tools", "system_prompt", "isolated",
            "agent", "context", "images", "output_type", "delegate", "mcp", "skills",
            "base_prompt", "instruction_files" and "sandbox", "callbacks" for Python tools,
            `approve` and `on_dialog`, "model_options" for a `Model` in place of a name, and
            "harness" for an agent program other than Pi.
            None is for a runner that learns what it can do only on entry. Such a runner is trusted
            with the first six, with "agent" and "context" if it reports `Resolved`, and with the
            others if that report names them.
    """

    name: str
    honours: Collection[str] | None = None

    @abstractmethod
    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        """Return the context manager within which one child's agent lives.

        Entry waits for capacity, while the child is still queued, and starts nothing. Exit is the
        only teardown. The exit must be shielded and bounded, and leave nothing running. A child is
        opened again for a retry, and after a long wait for its provider.
        """

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        """Describe what this runner adds to a task, as JSON data by name. This may block.

        A resume runs the task again if the description has changed. The description may depend on
        the task's `cwd`, `env`, `harness`, `agent`, `model` and `thinking`. A runner that wraps
        another should ask the wrapped runner.
        """
        return {"runner": self.name}

    def explain_refusal(self, task: Task[object]) -> str | None:
        """Say why this runner cannot run a task, or return None. This must not block.

        The supervisor asks before it queues the task, which otherwise ends with `spawn_error`. The
        default compares the task with `honours`.
        """
        return None if self.honours is None else explain_unmet_need(task, self.name, self.honours)

    def base_environment(self) -> Mapping[str, str | None]:
        """Return the variables that lie beneath each task's `env`, whose secrets get masked."""
        return {}

    def for_detached_child(self) -> "ChildRunner | None":
        """Return a runner to pickle for a detached child's process, or None if there is none."""
        return None


def explain_unmet_need(task: Task[object], runner: str, honours: Collection[str]) -> str | None:
    """Say which field of a task the runner with this name would leave out, or return None."""
    unmet = unmet_need(task, honours)
    if unmet is None:
        return None
    return f"the runner {runner!r} takes no {_WORDS_FOR_NEEDS.get(unmet, unmet[0])}"
