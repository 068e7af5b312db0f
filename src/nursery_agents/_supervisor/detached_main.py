"""The program of the supervisor process that runs one detached child."""

import os
import signal
import sys
from typing import Final, NoReturn

import attrs
import trio

from .._persistence.detach import DetachOrder
from .._persistence.journal import require_journal
from .._util.slots import Slots
from .._util.threads import in_thread
from .._values.timeouts import Timeouts
from ..process import daemon
from .core import open_core

# No caller waits for this result, and nobody but the store will ever have the result.
_COMMIT_PATIENCE: Final = 600.0


def main() -> None:
    trio.run(_supervise, daemon.read_order())


async def _supervise(order: DetachOrder) -> None:
    timeouts = Timeouts(**attrs.asdict(order.limits))
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with (
            open_core(
                max_concurrency=order.max_concurrency,
                runner=order.runner,
                timeouts=timeouts,
                store=order.store,
                provider_wait=order.provider_wait,
            ) as core,
            trio.open_nursery() as nursery,
        ):
            journal = require_journal(core.journal, "a detached child")
            core.ledger.restrict(order.allowance)
            held_back = Slots(1)
            with held_back.overdraw(1):  # The child starts only once both supervisors agree.
                child = core.spawner.take_over(order, held_back)
                error = await journal.flush(child)
                if error is not None:
                    _give_up(f"the store {order.store} cannot be written: {error}")
                if not await in_thread(daemon.confirm_start):
                    _give_up("its parent is gone")
                journal.set_patience(_COMMIT_PATIENCE)

            async def cancel_on_signal() -> None:
                child.cancel(signal.Signals(await anext(signals)).name)
                journal.set_patience(0)

            nursery.start_soon(cancel_on_signal)
            await child.timeline.finished.wait()
            nursery.cancel_scope.cancel()


def _give_up(reason: str) -> NoReturn:
    """Exit with no result written. The child is still the parent's, and has no process."""
    try:
        print(reason, file=sys.stderr, flush=True)
    finally:
        os._exit(1)
