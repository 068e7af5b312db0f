"""What a runner tells the supervisor, besides the events that it passes on."""

from typing import TypeAlias

import attrs

from ._lifecycle import StopReason
from .events import Event


@attrs.frozen
class Spawned:
    """The agent has a process."""

    pid: int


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


Report: TypeAlias = Event | Spawned | Accepted | Settled | Failed | Exited | Reaped
