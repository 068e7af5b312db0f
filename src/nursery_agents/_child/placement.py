"""Where a child runs, and how its processes ended."""

from pathlib import Path
from typing import Final

from .._values.reports import NOTHING_REAPED, Exited, Reaped, Routed, Spawned, add_reaped

_NOT_EXITED: Final = Exited(None)


class Placement:
    """The folder, the runner and the process of a child, as its runner has reported them.

    Attributes:
        cwd: The task's folder or its session's. For a task with a worktree, the user's checkout.
        pid_start: Tells the process from a later one with the same pid.
        exited: How the process of the latest attempt ended.
        reaped: What the teardowns of all attempts had to end.
    """

    def __init__(self, cwd: Path, runtime: str) -> None:
        self.cwd = cwd
        self.runtime = runtime
        self.runtime_reason: str | None = None
        self.agent_file: Path | None = None
        self.pid: int | None = None
        self.pid_start: int | None = None
        self.exited = _NOT_EXITED
        self.reaped = NOTHING_REAPED

    def note_routed(self, routed: Routed) -> None:
        self.runtime = routed.runtime
        self.runtime_reason = routed.reason

    def note_resolved(self, cwd: Path | None, agent_file: Path | None) -> None:
        self.cwd = cwd or self.cwd
        self.agent_file = agent_file

    def note_spawned(self, spawned: Spawned) -> None:
        self.pid = spawned.pid
        self.pid_start = spawned.start

    def note_exited(self, exited: Exited) -> None:
        self.exited = exited

    def note_reaped(self, reaped: Reaped) -> None:
        self.reaped = add_reaped(self.reaped, reaped)

    def note_remote(self, cwd: Path, runtime: str, pid: int | None) -> None:
        """Take what another supervisor has stored of the child."""
        self.cwd = cwd
        self.runtime = runtime
        self.pid = pid
