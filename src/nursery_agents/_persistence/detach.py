"""Handing a detached child over to a supervisor process of its own."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.origin import Origin
from .._child.record import ChildRecord
from .._child.results import build_result
from .._limits.admission import AdmissionTicket
from .._values.allowance import Allowance
from .._values.lifecycle import StopReason
from .._values.task import Task, has_functions
from .._values.timeouts import Limits
from ..process import daemon
from ..runners import ChildRunner
from .journal import Journal
from .mirror import Mirror, RemoteRecord


@attrs.frozen
class DetachOrder:
    """All that a detached child's own supervisor is told, which is pickled for that process.

    Attributes:
        max_concurrency: The limit for the child and its subagents.
        allowance: What the child and its subagents may spend.
    """

    task: Task[Any]
    origin: Origin
    limits: Limits
    runner: ChildRunner
    store: Path
    max_concurrency: int
    provider_wait: float
    allowance: Allowance = attrs.field(factory=Allowance)


@attrs.frozen
class Handover:
    """What a detached child needs of the supervisor that starts it.

    Attributes:
        has_room: When the child was spawned, it had to wait for no other child to end.
        on_handed_over: Is called once the other supervisor has the child.
        budget_left: Gives what the child may spend, at the moment that it is handed over.
        take_share: Gives what the child may still spend, at the moment that it is let go.
    """

    order: DetachOrder
    journal: Journal
    has_room: bool
    on_handed_over: Callable[[ChildRecord], None]
    budget_left: Callable[[], Allowance]
    take_share: Callable[[ChildRecord], Allowance]


def runner_to_hand_over(task: Task[Any], runner: ChildRunner) -> ChildRunner:
    """Return the runner for the other process.

    Raises:
        ValueError: The task or the runner has Python code that cannot follow the child.
    """
    copy = runner.for_detached_child()
    if copy is None:
        cure = f"The runner {runner.name!r} is such code. Use SubprocessRunner"
    elif callable(task.verify) or not isinstance(task.output_type, Mapping | None):
        cure = "Give verify as a command, and output_type as a JSON Schema"
    elif has_functions(task):
        cure = "It takes no Python tool, approve or on_dialog"
    else:
        return copy
    raise ValueError(
        "a detached child runs in another process, where this one's Python code cannot follow it. "
        + cure
    )


@enable_ki_protection
async def supervise_detached(
    child: RemoteRecord, ticket: AdmissionTicket, handover: Handover
) -> None:
    """Hand a child over and mirror it. The child keeps its slot here while it is mirrored."""
    mirror: Mirror | None = None
    try:
        with ticket:
            try:
                with child.scope:
                    # A shutdown right after `spawn` finds the child on its way, and lets it go.
                    with trio.CancelScope(shield=handover.has_room):
                        await (ticket.pass_queues() if handover.has_room else ticket.wait())
                        with trio.CancelScope(shield=True):
                            mirror = await _hand_over(child, handover)
                    if mirror is not None:
                        ticket.end_work()
                        handover.on_handed_over(child)
                        await mirror.follow()
            finally:
                if mirror is not None:
                    await mirror.finish(partial(handover.take_share, child))
    finally:
        if mirror is None:
            child.cancel(child.left_by or "parent")
            assert child.cause is not None
            child.finish(await handover.journal.commit(child, build_result(child, child.cause)))


async def _hand_over(child: RemoteRecord, handover: Handover) -> Mirror | None:
    """Start the child's own supervisor. Return None if the child has ended before then."""
    journal = handover.journal
    # After this flush, only one of the two supervisors writes the child's rows.
    failure = await journal.flush(child)
    if failure is not None:
        text = f"a detached child needs its store, {journal.store.path}: {failure}"
        child.attempt.decide(Cause(StopReason.SPAWN_ERROR, text))
    if child.cause is not None:
        return None
    order = attrs.evolve(handover.order, allowance=handover.budget_left())
    try:
        await daemon.start("nursery_agents._supervisor.detached_main", order)
    except OSError as error:
        text = f"could not start its supervisor: {error}"
        child.attempt.decide(Cause(StopReason.SPAWN_ERROR, text))
        return None
    journal.forget(child)
    return child.start_mirror()
