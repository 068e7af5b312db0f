"""What Ctrl-C, SIGTERM and SIGHUP do to a command that runs children."""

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
from .exits import CANCELLED

_T = TypeVar("_T")
_STDERR: Final = 2
_SHOW_CURSOR: Final = b"\x1b[?25h"


class Interrupts:
    """A listener that shuts a supervisor down on Ctrl-C, SIGTERM or SIGHUP, by the ladder.

    A third Ctrl-C ends this process, even while the event loop is blocked.

    Args:
        second_ctrl_c_kills: Whether a second Ctrl-C kills the children at once.

    Attributes:
        received: The name of the first signal, or None if no signal has come.
    """

    def __init__(self, *, second_ctrl_c_kills: bool = False) -> None:
        self.received: str | None = None
        self._second_ctrl_c_kills = second_ctrl_c_kills
        self._signals_counted = 0
        self._is_killing = False
        self._on_first: Callable[[], None] | None = None
        self._supervisor: Supervisor | None = None

    def run(self, main: Callable[[], Awaitable[_T]]) -> _T:
        """Do `trio.run(main)`, and listen for signals meanwhile.

        Python gives signals only to the main thread. So in any other thread this leaves the signals
        to the program that called the command, as `trio.run` does.
        """

        async def listen_beside_main() -> _T:
            async with open_transparent_nursery() as nursery:
                if threading.current_thread() is threading.main_thread():
                    await nursery.start(self._listen)
                outcome = await main()
                nursery.cancel_scope.cancel()
            return outcome

        return trio.run(listen_beside_main)

    def forward_to(
        self, supervisor: Supervisor, on_first: Callable[[], None] | None = None
    ) -> None:
        """Have signals stop `supervisor`, and have the first signal from now call `on_first`.

        Call this after spawning the children: a signal that has already come stops the supervisor
        at once.
        """
        self._supervisor = supervisor
        self._on_first = on_first
        if self.received:
            supervisor.shutdown(self.received)

    async def _listen(self, task_status: trio.TaskStatus[None]) -> None:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
            numbers.append(signal.SIGHUP)
        with trio.open_signal_receiver(*numbers) as signals:  # Its exit restores the handlers.
            for each in numbers:
                signal.signal(each, partial(self._count, signal.getsignal(each)))
            task_status.started()
            async for number in signals:
                self._stop_supervisor(signal.Signals(number))

    def _count(self, trios_handler: Any, number: int, frame: FrameType | None) -> None:
        """Count a signal and pass it on to trio.

        This is the signal handler, so Python runs it even while the event loop is blocked.
        """
        if number == signal.SIGINT or self._signals_counted == 0:
            self._signals_counted += 1
        if self._signals_counted >= 3:
            _exit_at_once()
        trios_handler(number, frame)

    def _stop_supervisor(self, number: signal.Signals) -> None:
        if self.received is None:
            if self._on_first is not None:
                self._on_first()
            self.received = number.name
        elif self._second_ctrl_c_kills and number is signal.SIGINT:
            self._is_killing = True
        if self._supervisor is not None:
            stop = self._supervisor.kill if self._is_killing else self._supervisor.shutdown
            stop(self.received)


def _exit_at_once() -> None:
    """End this process. The keepers then end the children's processes.

    This takes no lock and waits for no terminal, since either may be what blocks the event loop.
    """
    try:
        if os.isatty(_STDERR) and select.select([], [_STDERR], [], 0)[1]:
            os.write(_STDERR, _SHOW_CURSOR)
    finally:
        os._exit(CANCELLED)
