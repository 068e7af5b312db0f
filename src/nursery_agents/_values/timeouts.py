"""The timeouts that a user chooses, and the timeouts that are then in force for a child."""

from typing import Self

import attrs

from .._util.errors import require_seconds
from .._util.public import public_in


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Timeouts:
    """Time limits for each attempt of a child, in seconds. `math.inf` is no limit.

    Where a task has None, the limit comes from its named agent, and then from the supervisor. Time
    in the queue, in a wait for the provider or with the supervisor stopped counts towards no limit.

    Attributes:
        start: The time to start the agent and have its prompt accepted. It covers the runner's
            whole `Agent.start`. Default: 120.
        idle: The time between two signs of progress, not counting an announced retry delay.
            Default: 600.
        run: The time from leaving the queue to the end, with a worktree's set-up and all checks.
            Default: 7200.
        tool: The limit that replaces `idle` while a tool runs. By default `idle` applies then too.
    """

    start: float | None = None
    idle: float | None = None
    run: float | None = None
    tool: float | None = None

    def __attrs_post_init__(self) -> None:
        for name, seconds in _chosen(self).items():
            if require_seconds(f"the {name} timeout", seconds) == 0:
                raise ValueError(f"the {name} timeout must be above 0; infinity is no limit")


def _chosen(timeouts: Timeouts) -> dict[str, float]:
    return attrs.asdict(timeouts, filter=lambda _, seconds: seconds is not None)


@attrs.frozen(kw_only=True)
class Limits:
    """The timeouts in force for one child."""

    start: float = 120.0  # Pi waits 30 s for a held credentials lock.
    idle: float = 600.0  # Pi gives up on a silent stream after 300 s, and retries.
    run: float = 7200.0
    tool: float | None = None

    def overridden_by(self, timeouts: Timeouts | None) -> Self:
        """Return these limits, with each limit that `timeouts` sets replaced."""
        if timeouts is None:
            return self
        if not isinstance(timeouts, Timeouts):
            raise TypeError(f"timeouts must be like Timeouts(run=900), not {timeouts!r}")
        return attrs.evolve(self, **_chosen(timeouts))
