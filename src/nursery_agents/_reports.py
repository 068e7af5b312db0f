"""What a runner tells the supervisor, besides the events that it passes on."""

from pathlib import Path
from typing import TypeAlias

import attrs

from ._lifecycle import StopReason
from ._task import Timeouts
from .events import Event


@attrs.frozen
class Routed:
    """Another runner takes the child. These become the result's `runtime` and `runtime_reason`."""

    runtime: str
    reason: str


@attrs.frozen
class Resolved:
    """The runner honours the task's `agent` and `context`. Report it on entry, before `start`.

    Attributes:
        cwd: The working folder, if a session brought its own.
        timeouts: The named agent's, which lie between the supervisor's and the task's.
        honours: Which of the task's `images` and `output_type` it honours too.
    """

    cwd: Path | None = None
    agent_file: Path | None = None
    timeouts: Timeouts | None = None
    honours: tuple[str, ...] = attrs.field(default=(), kw_only=True)


@attrs.frozen
class Spawned:
    """The agent has a process. `start` tells it from a later one with the same pid."""

    pid: int
    start: int | None = None


@attrs.frozen
class Accepted:
    """The agent took the prompt."""


@attrs.frozen
class Settled:
    """The agent will do no more by itself. The reason's state is `completed` or `failed`."""

    stop_reason: StopReason
    error: str | None = None


@attrs.frozen
class Failed:
    """The agent cannot go on. The reason's state is `failed`."""

    stop_reason: StopReason
    error: str


@attrs.frozen
class Exited:
    """The agent's process is gone. If it had not settled, `explanation` becomes the error."""

    exit_code: int | None
    stderr: str = ""
    explanation: str = "the agent exited before it settled"


@attrs.frozen
class Reaped:
    """Teardown is over. These become the result's fields of the same names."""

    leftovers: int
    survivors: tuple[int, ...] = ()


Report: TypeAlias = (
    Event | Routed | Resolved | Spawned | Accepted | Settled | Failed | Exited | Reaped
)
