"""What a store says of one child."""

from collections.abc import Callable, Collection

import attrs

from .._util.public import public_in
from .._values.lifecycle import State, StopReason, Transition
from .._values.usage import Usage


@public_in("nursery_agents.store")
@attrs.frozen(kw_only=True)
class ChildStatus:
    """Plain data that round-trips through JSON with cattrs. Times are seconds since the epoch.

    Attributes:
        parent: The id of the child from whose tools it, or its supervisor, was started.
        depth: How many children are above it under the same supervisor. Their `usage` has its own.
        subagent_usage: The part of `usage` that is in that of the children below it too.
        supervisor_pid: The process that supervises it, or did.
        state: `orphaned` if that supervisor is gone and recorded no end.
        summary: What it is doing or, once it has ended, the start of its error or answer.
        prompt: Its start.
        pid_start: A number that tells the process from a later one with the same `pid`.
        detached: It has a supervisor process of its own.
        batch: The name under which a `map` ran it.
        fingerprint: In a batch, a digest of what its task asks.
        replaces: The child whose task it runs again, in a resumed batch.
    """

    id: str
    parent: str | None
    supervisor_pid: int
    state: State
    stop_reason: StopReason | None
    summary: str
    prompt: str
    key: str | None
    agent: str | None
    agent_file: str | None
    context: str
    session: str | None
    cwd: str
    runtime: str
    pid: int | None
    pid_start: int | None
    detached: bool
    transitions: tuple[Transition, ...]
    last_event_at: float
    usage: Usage
    batch: str | None = None
    fingerprint: str | None = None
    replaces: str | None = None
    depth: int = 0
    subagent_usage: Usage = attrs.field(factory=Usage)


def total_usage(
    children: Collection[ChildStatus], find: Callable[[str], ChildStatus | None]
) -> Usage:
    """With each model call counted once. `find` gives any child by its id, unless it is pruned."""
    ids = {child.id for child in children}

    def is_in_anothers(child: ChildStatus | None) -> bool:
        if child is None or not child.depth or child.parent is None:
            return False
        return child.parent in ids or is_in_anothers(find(child.parent))

    return sum((child.usage for child in children if not is_in_anothers(child)), Usage())
