"""Signals to a command that runs children."""

import os
import select
import signal
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from types import FrameType
from typing import Any, Final, TypeVar

import trio

from .. import Supervisor
from .._util.scopes import open_transparent_nursery
from .terminal import CANCELLED

_T = TypeVar("_T")
_STDERR: Final = 2
_SHOW_CURSOR: Final = b"\x1b[?25h"


class Interrupts:
    """Makes Ctrl-C, SIGTERM and SIGHUP shut a supervisor down, and so run the ladder.

    A third Ctrl-C ends this process, even while the event loop is blocked.

    Args:
        kills: A second Ctrl-C kills the children.
    """

    def __init__(self, *, kills: bool = False) -> None:
        self._kills = kills
        self._signals_counted = 0
        self._is_killing = False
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
        numbers = [signal.SIGINT, signal.SIGTERM, *hang_up]
        with trio.open_signal_receiver(*numbers) as signals:  # Its exit restores the handlers.
            for each in numbers:
                signal.signal(each, partial(self._count, signal.getsignal(each)))
            task_status.started()
            async for number in signals:
                self._react(signal.Signals(number))

    def _count(self, tell_loop: Any, number: int, frame: FrameType | None) -> None:
        """The signal handler. Python runs it in the midst of whatever blocks the event loop."""
        if number == signal.SIGINT or self._signals_counted == 0:
            self._signals_counted += 1
        if self._signals_counted >= 3:
            _exit_at_once()
        tell_loop(number, frame)

    def _react(self, number: signal.Signals) -> None:
        if self.received is None and self._on_first is not None:
            self._on_first()
        if self._kills and self.received is not None and number is signal.SIGINT:
            self._is_killing = True
        self.received = self.received or number.name
        if self._supervisor is not None:
            stop = self._supervisor.kill if self._is_killing else self._supervisor.shutdown
            stop(self.received)

    def run(self, main: Callable[[], Awaitable[_T]]) -> _T:
        """`trio.run(main)`, listening for signals all the while."""

        async def listen_beside_main() -> _T:
            async with open_transparent_nursery() as nursery:
                await nursery.start(self._listen)
                outcome = await main()
                nursery.cancel_scope.cancel()
            return outcome

        if threading.current_thread() is not threading.main_thread():
            return trio.run(main)  # Python gives signals only to the main thread.
        return trio.run(listen_beside_main)


def _exit_at_once() -> None:
    """Take no lock and wait for no terminal, since either may be what blocks the event loop."""
    try:
        if os.isatty(_STDERR) and select.select([], [_STDERR], [], 0)[1]:
            os.write(_STDERR, _SHOW_CURSOR)
    finally:
        os._exit(CANCELLED)  # The keepers end what is left.
