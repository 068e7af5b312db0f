"""The supervisor process of one detached child."""

import os
import signal
import sys
from typing import Final, NoReturn

import attrs
import trio

from .._child.record import ChildRecord
from .._persistence.detach import Order
from .._util.scopes import in_thread
from .._util.slots import Slots
from .._values.timeouts import Timeouts
from ..process import daemon
from .supervisor import open_supervisor

# No caller waits for this result, and nobody but the store will ever have it.
_COMMIT_PATIENCE: Final = 600.0


def main() -> None:
    trio.run(_supervise, daemon.read_order())


async def _supervise(order: Order) -> None:
    timeouts = Timeouts(**attrs.asdict(order.limits))
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with (
            open_supervisor(
                max_concurrency=order.max_concurrency,
                runner=order.runner,
                timeouts=timeouts,
                store=order.store,
            ) as supervisor,
            trio.open_nursery() as nursery,
        ):
            journal = supervisor._require_journal("a detached child")
            supervisor._ledger.restrict(order.allowance)
            with (gate := Slots(1)).overdraw(1):  # So that nothing starts yet.
                child = supervisor._spawn(order.task, origin=order.origin, gate=gate)
                if (error := await journal.flush(child)) is not None:
                    _give_up(f"the store {order.store} cannot be written: {error}")
                if not await in_thread(daemon.agree):
                    _give_up("its parent is gone")
                journal.insist(_COMMIT_PATIENCE)

            async def cancel_on_signal(child: ChildRecord) -> None:
                child.cancel(signal.Signals(await anext(signals)).name)
                journal.insist(0)

            nursery.start_soon(cancel_on_signal, child)
            await child.finished.wait()
            nursery.cancel_scope.cancel()


def _give_up(reason: str) -> NoReturn:
    """Write no result: the child is still the parent's, and has no process."""
    try:
        print(reason, file=sys.stderr, flush=True)
    finally:
        os._exit(1)
