"""What the commands share: exit codes, safe text, and signals."""

import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Final, TextIO, TypeVar

import cattrs
import trio
from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.live import Live

from .. import Supervisor, Usage
from .._scopes import open_transparent_nursery

OK: Final = 0
FAILED: Final = 1
USAGE: Final = 2
TIMED_OUT: Final = 124
CANCELLED: Final = 130
SECONDS_IN: Final = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

_T = TypeVar("_T")
_CONTROLS: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class UsageError(Exception):
    """The command was called wrongly, as the message says."""


class OutputError(Exception):
    """Stdout cannot be written. Its cause is a `BrokenPipeError` if the reader merely left."""


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str, end: str = "\n") -> None:
    """Write a line of progress. Losing it, as after a hang-up, is no reason to stop."""
    with suppress(OSError):
        if sys.stderr is not None:  # Closed. `print` would take stdout in its place.
            print(printable(text), end=end, file=sys.stderr, flush=True)


def emit(text: str) -> None:
    """Write to stdout as it is. Raises `OutputError`."""
    if sys.stdout is None:
        raise OutputError("stdout is closed")
    try:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        with suppress(OSError):  # Or the interpreter tries again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputError(str(error)) from error


def json_line(value: object) -> str:
    return json.dumps(cattrs.unstructure(value)) + "\n"


def table(rows: Sequence[Sequence[str]], *, cut: bool = True) -> str:
    """Columns of one line each. On a terminal, what does not fit is cut from the right."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
    if cut and is_terminal(sys.stdout):
        room = shutil.get_terminal_size().columns
        lines = [set_cell_size(s, room - 1) + "…" if cell_len(s) > room else s for s in lines]
    return "".join(line + "\n" for line in lines)


def complain(text: str) -> None:
    say(f"nursery-agents: {text}")


def describe_usage(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens, ${usage.cost:.4f}"


@contextmanager
def live_view(
    console: Console, render: Callable[[], RenderableType], *, shown: bool = True
) -> Iterator[None]:
    """On a terminal, keep drawing `render()` from a thread, and wipe it at the end."""
    live = Live(get_renderable=render, console=console, transient=True, redirect_stdout=False)
    if shown and console.is_terminal:
        live.start()
    try:
        yield
    finally:
        with suppress(OSError):
            live.stop()


def run_command(main: Callable[[], Awaitable[_T]]) -> _T:
    """`trio.run(main)` for a call that checks the user's arguments as it begins."""
    try:
        return trio.run(main)
    except ValueError as error:
        raise UsageError(str(error)) from None


class Interrupts:
    """Makes Ctrl-C, SIGTERM and SIGHUP shut a supervisor down, and so run the ladder.

    Args:
        kills: A second Ctrl-C kills the children, and a third ends this process.
    """

    def __init__(self, *, kills: bool = False) -> None:
        self._kills = kills
        self._repeats = 0
        self._on_first: Callable[[str], None] | None = None
        self.received: str | None = None
        self._supervisor: Supervisor | None = None

    def guard(self, supervisor: Supervisor, on_first: Callable[[str], None] | None = None) -> None:
        """Call this once its children are spawned. `on_first` is given a line for the user."""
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
            self._on_first("Stopping; --resume will go on from here. Ctrl-C again kills at once.")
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
