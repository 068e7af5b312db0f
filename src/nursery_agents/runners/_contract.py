"""The one extension point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from .._tools.answers import answer_format
from .._tools.subagent_tool import offered_tools
from .._util.deadline import give_time_back
from .._util.public import public_in
from .._util.services import Services
from .._values.descent import Descent
from .._values.reports import (
    Accepted,
    Asked,
    Exited,
    Failed,
    Reaped,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Withdrawn,
)
from .._values.task import Task

__all__ = [
    "Accepted",
    "Agent",
    "Asked",
    "ChildRunner",
    "Exited",
    "Failed",
    "Launch",
    "Reaped",
    "Report",
    "Resolved",
    "Routed",
    "Settled",
    "Spawned",
    "Withdrawn",
]


@public_in("nursery_agents.runners")
@attrs.frozen
class Launch:
    """One child, as a runner gets it.

    Attributes:
        task: Its `cwd` is absolute.
        report: Takes each event and report as it happens, during teardown too. It never waits.
        cwd_is_default: The caller named no `cwd`.
        needs_price: It has a budget of cost, so a model with no price is best refused at once.
        folder_lock: In a worktree, a descriptor to keep open while any of its processes lives.
    """

    child_id: str
    task: Task[object]
    report: Callable[[Report], None]
    _services: Services | None = attrs.field(default=None, repr=False, eq=False)
    cwd_is_default: bool = attrs.field(default=False, kw_only=True)
    needs_price: bool = attrs.field(default=False, kw_only=True)
    folder_lock: int | None = attrs.field(default=None, kw_only=True)
    _descent: Descent = attrs.field(default=Descent(), repr=False, eq=False, kw_only=True)

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """Tools that the supervisor runs, declared as `answer_tool` is. Report calls as `Asked`."""
        return offered_tools(self.task.tools, delegates=self.task.delegate)

    @property
    def answer_tool(self) -> dict[str, Any] | None:
        """For a typed answer: the `name`, `description` and `parameters` of a tool to offer.

        A call of it does nothing but end the run. The supervisor reads its arguments.
        """
        kind = self.task.output_type
        return None if kind is None else answer_format(kind).tool


@public_in("nursery_agents.runners")
class Agent(ABC):
    """An open child. Its failures are reported through `Launch.report`, never raised."""

    @abstractmethod
    async def start(self) -> None:
        """Bring the agent into being, or report `Failed`. This may be cancelled."""

    @abstractmethod
    def prompt(self, text: str) -> None:
        """Begin a run. Report `Accepted`, events, and then `Settled`, `Failed` or `Exited`.

        After `Settled` it is called again if the work fails its checks.
        """

    @abstractmethod
    async def steer(self, text: str) -> bool:
        """Queue `text` for the next model call. Return False if the run ended first."""

    @abstractmethod
    async def follow_up(self, text: str) -> bool:
        """Queue `text` for when the agent would stop. Return False if the run ended first."""

    @abstractmethod
    async def abort(self) -> None:
        """Drop queued messages, stop the run if there is one, and wait until it has stopped."""

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        """Answer an `Asked`, by its id. Only a runner that honours "callbacks" needs this.

        An `error` denies an approval, fails a tool and cancels a dialog. A question that is open
        when the child is stopped gets no reply, so `abort` must end the wait.
        """
        raise NotImplementedError

    async def catch_up(self, late: float) -> None:
        """Report what is pending. Called `late` seconds after a deadline, before it counts.

        A late call means that the event loop was blocked, and with it this agent's pipes. The
        default gives the runner's tasks that time back, up to a second.
        """
        await give_time_back(late)


@public_in("nursery_agents.runners")
class ChildRunner(ABC):
    """Opens children for a supervisor. `name` becomes `Result.runtime`."""

    name: str

    @abstractmethod
    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        """Entry waits for capacity, while the child is still queued, and starts nothing.

        Exit is the only teardown. It must be shielded and bounded, and leave nothing running.
        """

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        """What this runner adds to a task, as JSON data by name. This may block.

        A resume runs the task again if any of that has changed. It may depend on the task's `cwd`,
        `env`, `agent`, `model` and `thinking`. A runner that wraps another should ask that one.
        """
        return {"runner": self.name}

    @property
    def _environment(self) -> Mapping[str, str | None]:
        """The runner's own `env`, whose secrets are masked before the runner has opened a child."""
        return {}

    def _for_another_process(self) -> "ChildRunner | None":
        """A copy to pickle for a detached child, unless it has the user's Python code in it."""
        return None
