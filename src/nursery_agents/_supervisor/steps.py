"""A step of a group, which is looked up in the store before it enters the scope tree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._persistence.batch_run import BatchRun
from .._util.slots import Slots, Ticket
from .._values.identity import Membership
from .._values.lifecycle import StopReason
from .._values.result import Result
from ..store import StoreError
from .scope_tree import supervise
from .shared import Shared
from .tasks_of_results import TasksOfResults


class StepLookUp(NamedTuple):
    """Where a block's steps are looked up.

    Attributes:
        turns: Has the steps looked up in the order of `spawn`, which pairs equal steps with their
            own results.
        may_reuse: As in `GroupBlock.may_reuse`.
    """

    run: BatchRun
    turns: Slots
    may_reuse: bool


@enable_ki_protection
async def supervise_step(
    child: ChildRecord,
    ticket: AdmissionTicket,
    shared: Shared,
    look_up: StepLookUp,
    turn: Ticket,
    announce: Callable[[], None],
) -> None:
    """Give a step its stored result, or else run the step.

    Args:
        announce: Shows a step of a resuming group to the store and the subscribers.
    """
    run = look_up.run
    found: Result[Any] | Membership = Membership()
    try:
        # Even a cancelled step is looked up, so that no later step takes its place.
        with turn, trio.CancelScope(shield=True):
            await turn.wait()
            found = await run.look_up(
                child.task, may_reuse=look_up.may_reuse, is_step=True, may_run=child.cause is None
            )
    except StoreError as error:  # To raise this would end all other groups too.
        child.stop(Cause(StopReason.SPAWN_ERROR, str(error)))
    except Exception as error:  # The runner could not describe its defaults.
        child.stop(Cause.runner_raised(error))
        raise
    finally:
        if isinstance(found, Result):
            with ticket:
                if found.changes is not None:
                    shared.services.get(TasksOfResults).remember(found, child.task)
            child.finish_as_stored(found)
        else:
            child.join_batch(found)
            if run.resumes:
                announce()
            elif shared.journal is not None:
                shared.journal.record_identity(child)
            await supervise(child, ticket, shared)
