"""Signals to a command that runs children."""

import os
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from rich.console import Console

from .. import Supervisor
from .._scopes import open_transparent_nursery
from .terminal import CANCELLED

_T = TypeVar("_T")


class Interrupts:
    """Makes Ctrl-C, SIGTERM and SIGHUP shut a supervisor down, and so run the ladder.

    Args:
        kills: A second Ctrl-C kills the children, and a third ends this process.
    """

    def __init__(self, *, kills: bool = False) -> None:
        self._kills = kills
        self._repeats = 0
        self._on_first: Callable[[], None] | None = None
        self.received: str | None = None
        self._supervisor: Supervisor | None = None

    def guard(self, supervisor: Supervisor, on_first: Callable[[], None] | None = None) -> None:
        """Call this once its children are spawned."""
        self._supervisor, self._on_first = supervisor, on_first
        if self.received:
            supervisor.shutdown(self.received)

    async def _listen(self, task_status: trio.TaskStatus[None]) -> None:
        # Under nohup, a hang-up stays ignored.
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:
            task_status.started()
            async for number in signals:
                self._react(signal.Signals(number))

    def _react(self, number: signal.Signals) -> None:
        if self.received is None and self._on_first is not None:
            self._on_first()
        self._repeats += self._kills and self.received is not None and number is signal.SIGINT
        self.received = self.received or number.name
        if self._repeats > 1:
            Console(stderr=True).show_cursor()
            os._exit(CANCELLED)  # The keepers end what is left.
        if self._supervisor is not None:
            (self._supervisor.kill if self._repeats else self._supervisor.shutdown)(self.received)

    def run(self, main: Callable[[], Awaitable[_T]]) -> _T:
        """`trio.run(main)`, listening for signals all the while."""

        async def listen_beside_main() -> _T:
            async with open_transparent_nursery() as nursery:
                await nursery.start(self._listen)
                outcome = await main()
                nursery.cancel_scope.cancel()
            return outcome

        return trio.run(listen_beside_main)
