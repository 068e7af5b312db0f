"""Teardown: ask nicely, then less so."""

from collections.abc import Awaitable, Callable

import attrs
import trio

from .._util.errors import require_seconds
from .._util.public import public_in
from ..process.keeper_client import KeeperClient
from ..process.pipes import Pipes


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Graces:
    """The most seconds that each rung of the ladder waits. A rung that works ends at once.

    Attributes:
        abort: For the run to stop after `abort`.
        exit: For Pi to exit after its stdin closes. This is also the drain after settlement.
        terminate: For the processes to end after SIGTERM. If the supervisor or the keeper has
            died, they get at most 2 seconds of it.
        kill: For the processes to end after SIGKILL.
        flush: For the Pi of a persistent session to exit by itself once it has settled. This
            comes before the ladder, and a cancellation cuts it short.
    """

    abort: float = 2.0
    exit: float = 2.0
    terminate: float = 2.0
    kill: float = 5.0
    flush: float = 30.0

    def __attrs_post_init__(self) -> None:
        for name, seconds in attrs.asdict(self).items():
            require_seconds(f"the {name} grace", seconds)


async def exits_by_itself(keeper: KeeperClient, pipes: Pipes, seconds: float) -> bool:
    """Close a settled Pi's stdin, and give its extensions time for their last entries."""
    with trio.move_on_after(seconds) as scope:
        await keeper.survey()
        pipes.close_stdin()
        await keeper.wait_for_exit()
    return not scope.cancelled_caught


async def climb_ladder(
    keeper: KeeperClient, pipes: Pipes, abort: Callable[[], Awaitable[None]] | None, graces: Graces
) -> None:
    """End a child and all that it started.

    `abort` is None for a Pi that has not accepted its prompt. Given time, that one would finish
    booting, find the prompt in its pipe and call the model, so it gets the signals at once.
    """
    with trio.CancelScope(shield=True):
        if abort is not None:
            with trio.move_on_after(graces.abort):
                await keeper.survey()  # First, since these two rungs may orphan descendants.
                await abort()
            pipes.close_stdin()
            with trio.move_on_after(graces.exit):
                await keeper.wait_for_exit()
        with trio.move_on_after(graces.terminate):
            await keeper.terminate()
        await keeper.close()  # SIGKILL, for which the keeper counts `graces.kill`.
