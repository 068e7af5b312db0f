"""The cores and file descriptors that a child waits for, besides the supervisor's slot."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Final

import trio

from .._util.alarms import Alarms, alarms_of
from .._util.services import Services
from .._values.context import Persistent
from .._values.events import Diagnostic
from .._values.task import Task, confinement_of
from ..process.limits import descriptor_limit, descriptors, descriptors_in_reserve
from ._contract import Launch

# A boot computes for a second or two. A boot that takes this long is waiting, and needs no core.
_LONGEST_BOOT: Final = 5.0
_COMMAND_DESCRIPTORS: Final = 3  # A keeper's socket, and both ends of a command's pipe.


def cores() -> int:
    """Return the number of cores that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def descriptors_besides_agent(task: Task[object]) -> int:
    """Count the descriptors for a task's lock, and for its `verify` and worktree commands."""
    count = 0
    if task.worktree is not None or isinstance(task.context, Persistent):
        count += 1
    if task.worktree is not None or isinstance(task.verify, str | tuple):
        count += _COMMAND_DESCRIPTORS
    if task.worktree is not None and confinement_of(task) is not None:
        count += 1  # The task's commands and our git commands then have a keeper each.
    return count


async def reserve_descriptors(launch: Launch, *claims: tuple[int, ExitStack]) -> None:
    """Wait for each claim's number of descriptors, which stay reserved until its stack closes.

    The claims join the line together, so that no child holds one claim while its other claim is
    stuck behind other children.
    """
    total = sum(count for count, _ in claims)
    budget = descriptors()
    depth = launch.ancestry.depth
    if depth > 0 and not budget.has_room_for(total):
        budget = descriptors_in_reserve(depth)
    if not budget.has_room_for(total):
        text = f"waiting for open files to be closed (ulimit -n is {descriptor_limit()})"
        launch.report(Diagnostic(child_id=launch.child_id, text=text))
    tickets = [stack.enter_context(budget.join(count)) for count, stack in claims]
    for ticket in tickets:
        await ticket.wait()


class Boot:
    """Releases what a child holds only for its boot, once the boot has ended or seems stuck."""

    def __init__(self) -> None:
        self._held: tuple[Callable[[], None], Alarms, int] | None = None

    def begin(self, release: Callable[[], None], services: Services) -> None:
        alarms = alarms_of(services)
        self._held = (release, alarms, alarms.set(trio.current_time() + _LONGEST_BOOT, self.end))

    def end(self) -> None:
        if self._held is not None:
            release, alarms, alarm = self._held
            self._held = None
            alarms.cancel(alarm)
            release()
