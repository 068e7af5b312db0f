"""What the commands show: safe text, errors and exit codes."""

import json
import os
import re
import shutil
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Final, TextIO, TypeVar

import cattrs
import trio
from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.live import Live

from .. import Usage
from .._secrets.masker import Masker, masker_for
from .._values.lifecycle import EXIT_CODES, State

OK: Final = 0
FAILED: Final = 1
USAGE: Final = 2
TIMED_OUT: Final = EXIT_CODES[State.TIMED_OUT]
CANCELLED: Final = EXIT_CODES[State.CANCELLED]
SECONDS_IN: Final = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

_T = TypeVar("_T")
_CONTROLS: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_masker: Final = ContextVar[Masker]("masker")


class UsageError(Exception):
    """The command was called wrongly, as the message says."""


class OutputError(Exception):
    """Stdout cannot be written. Its cause is a `BrokenPipeError` if the reader merely left."""


def hide_secrets(masker: Masker) -> None:
    """Have `say` mask these secrets, which must include those of this process's environment."""
    _masker.set(masker)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str, end: str = "\n") -> None:
    """Write a line of progress. Losing it, as after a hang-up, is no reason to stop."""
    with suppress(OSError):
        if sys.stderr is not None:  # Closed. `print` would take stdout in its place.
            masker = _masker.get(None) or masker_for()
            print(printable(masker.excerpt(text)), end=end, file=sys.stderr, flush=True)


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
