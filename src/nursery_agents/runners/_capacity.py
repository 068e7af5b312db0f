"""What a child waits for before it starts, besides the supervisor's slot."""

import os
from contextlib import ExitStack
from typing import Final

import trio

from .._util.slots import Ticket
from .._values.context import Persistent
from .._values.events import Diagnostic
from .._values.task import Task
from ..process.limits import descriptor_limit, descriptors, descriptors_in_reserve
from ._contract import Launch

# A boot computes for a second or two. One that takes this long is waiting, and needs no core.
_LONGEST_BOOT: Final = 5.0


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def descriptors_beside(task: Task[object]) -> int:
    """A lock, and the line and pipe of the keeper for `verify` and a worktree's commands."""
    has_commands = task.worktree is not None or isinstance(task.verify, str | tuple)
    has_lock = task.worktree is not None or isinstance(task.context, Persistent)
    return has_lock + 3 * has_commands


async def reserve_descriptors(launch: Launch, *claims: tuple[int, ExitStack]) -> None:
    """Wait for some descriptors for each stack. Claims stand in line together, so none is stuck."""
    budget = descriptors()
    if (depth := launch.ancestry.depth) and not budget.has_room_for(sum(n for n, _ in claims)):
        budget = descriptors_in_reserve(depth)
    if not budget.has_room_for(sum(count for count, _ in claims)):
        text = f"waiting for open files to be closed (ulimit -n is {descriptor_limit()})"
        launch.report(Diagnostic(child_id=launch.child_id, text=text))
    tickets: list[Ticket] = [stack.enter_context(budget.join(count)) for count, stack in claims]
    for ticket in tickets:
        await ticket.wait()


@trio.lowlevel.enable_ki_protection
async def release_when_booted(boot: ExitStack, booted: trio.Event) -> None:
    with boot, trio.move_on_after(_LONGEST_BOOT):
        await booted.wait()
