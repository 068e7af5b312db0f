"""The status that a store keeps for each child."""

import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

import attrs

from .._util.public import public_in
from .._values.harness import PI
from .._values.lifecycle import State, StopReason, Transition
from .._values.usage import Usage


@public_in("nursery_agents.store")
@attrs.frozen(kw_only=True)
class ChildStatus:
    """What a store knows about one child, apart from its result and its log.

    A status is plain data that round-trips through JSON with cattrs. Times are seconds since the
    epoch. The fields that are not listed are as in the child's result, as far as they are known.

    Attributes:
        parent: The id of the child whose tool started this child, or this child's supervisor.
        depth: How many ancestors the child has under the same supervisor. Each ancestor's `usage`
            includes this child's, so for a total, add up only the children of depth 0.
        subagent_usage: The part of `usage` that the child's subagents used.
        supervisor_pid: The process that supervises the child, or did.
        state: `orphaned` if that supervisor is gone and recorded no end.
        summary: What the child is doing or, once it has ended, the start of its error or answer.
        prompt: The first 200 characters of the prompt, on one line.
        pid_start: A number that tells the child's process from a later one with the same `pid`.
            On Linux it is the process's start, in clock ticks since boot.
        detached: The child has a supervisor process of its own.
        batch: The name of the child's group, or under which a `map` ran the child.
        fingerprint: In a batch, a digest of what the task asks.
        replaces: In a batch, the id of the earlier child of the same row.
        row_name: The file that a row of `batch` is about, which names a row that has no key.
        model: The model that answered last or, until a model has answered, the task's `model`.
        harness: The agent program, such as "pi" or "claude".
        metadata: The task's `metadata`.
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
    row_name: str | None = None
    model: str | None = None
    # The store keeps this with the task alone, since a status is written again at each change.
    metadata: dict[str, Any] = attrs.field(factory=dict, hash=False)
    harness: str = PI


def has_label(child: ChildStatus, name: str) -> bool:
    """Whether `name` is the child's key, or is the path that names the child's row."""
    if child.row_name is None or child.key == name:
        return child.key == name
    return os.path.normpath(child.row_name) == os.path.normpath(name)


def batch_with_subagents(children: Iterable[ChildStatus], batch: str) -> list[ChildStatus]:
    """Return the batch's children and their subagents. In `children`, parents must come first."""
    chosen: dict[str | None, ChildStatus] = {}
    for child in children:
        if child.batch == batch or (child.depth and child.parent in chosen):
            chosen[child.id] = child
    return [*chosen.values()]


def total_usage(
    children: Collection[ChildStatus], find: Callable[[str], ChildStatus | None]
) -> Usage:
    """Add up the children's usage, and count each model call once.

    A subagent's usage is part of its ancestors' usage. `find` returns any child by its id, or None
    if the child has been pruned.
    """
    ids = {child.id for child in children}

    def is_counted_by_an_ancestor(child: ChildStatus | None) -> bool:
        if child is None or not child.depth or child.parent is None:
            return False
        return child.parent in ids or is_counted_by_an_ancestor(find(child.parent))

    return sum((child.usage for child in children if not is_counted_by_an_ancestor(child)), Usage())
