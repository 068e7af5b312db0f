"""Teardown: ask nicely, then less so."""

from collections.abc import Awaitable, Callable

import attrs
import trio

from .._errors import require_seconds
from ..process.piped import PipedProcess


@attrs.frozen(kw_only=True)
class Graces:
    """The most seconds that each rung of the ladder waits. A rung that works ends at once.

    Attributes:
        abort: For the run to stop after `abort`.
        exit: For Pi to exit after its stdin closes. This is also the drain after settlement.
        terminate: For the processes to end after SIGTERM.
        kill: For the processes to end after SIGKILL.
    """

    abort: float = 2.0
    exit: float = 2.0
    terminate: float = 2.0
    kill: float = 5.0

    def __attrs_post_init__(self) -> None:
        for name, seconds in attrs.asdict(self).items():
            require_seconds(f"the {name} grace", seconds)


async def climb_ladder(
    process: PipedProcess, abort: Callable[[], Awaitable[None]] | None, graces: Graces
) -> None:
    """End `process` and what it started.

    `abort` is None for a Pi that has not accepted its prompt. Given time, that one would finish
    booting, find the prompt in its pipe and call the model, so it gets the signals at once.
    """
    with trio.CancelScope(shield=True):
        if abort is not None:
            await process.tree.survey()  # First, since these two rungs may orphan descendants.
            with trio.move_on_after(graces.abort):
                await abort()
            await process.close_stdin()
            with trio.move_on_after(graces.exit):
                await process.exited.wait()
        if not await process.tree.terminate(graces.terminate):
            await process.tree.kill(graces.kill)
        await process.close()
