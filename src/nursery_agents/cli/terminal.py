"""What the commands share: exit codes, safe text, and signals."""

import re
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Final, TypeVar

import trio
from rich.console import Console, RenderableType
from rich.live import Live

from .. import Supervisor, Usage

OK: Final = 0
FAILED: Final = 1
USAGE: Final = 2
TIMED_OUT: Final = 124
CANCELLED: Final = 130

_T = TypeVar("_T")
_CONTROLS: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class UsageError(Exception):
    """The command was called wrongly, as the message says."""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Write a line of progress. Losing it, as after a hang-up, is no reason to stop."""
    with suppress(OSError):
        if sys.stderr is not None:  # Closed. `print` would take stdout in its place.
            print(printable(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    say(f"nursery-agents: {text}")


def describe_usage(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens, ${usage.cost:.4f}"


@contextmanager
def live_view(console: Console, render: Callable[[], RenderableType]) -> Iterator[None]:
    """On a terminal, keep drawing `render()` from a thread, and wipe it at the end."""
    live = Live(get_renderable=render, console=console, transient=True, redirect_stdout=False)
    if console.is_terminal:
        live.start()
    try:
        yield
    finally:
        with suppress(OSError):
            live.stop()


class Interrupts:
    """Makes Ctrl-C, SIGTERM and SIGHUP shut a supervisor down, and so run the ladder."""

    def __init__(self) -> None:
        self.received: str | None = None
        self._supervisor: Supervisor | None = None

    def guard(self, supervisor: Supervisor) -> None:
        """Call this once its children are spawned."""
        self._supervisor = supervisor
        if self.received:
            supervisor.shutdown(self.received)

    async def _listen(self, task_status: trio.TaskStatus[None]) -> None:
        # Under nohup, a hang-up stays ignored.
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:
            task_status.started()
            async for number in signals:
                self.received = self.received or signal.Signals(number).name
                if self._supervisor is not None:
                    self._supervisor.shutdown(self.received)

    def run(self, main: Callable[[], Awaitable[_T]]) -> _T:
        """`trio.run(main)`, listening for signals all the while."""

        async def listen_beside_main() -> _T:
            async with trio.open_nursery() as nursery:
                await nursery.start(self._listen)
                outcome = await main()
                nursery.cancel_scope.cancel()
            return outcome

        return trio.run(listen_beside_main)
