"""Where a batch's results go."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from rich.console import Console

from ...batch._output import is_our_output
from ..terminal import OutputError, UsageError, emit, is_terminal, printable

if sys.platform != "win32":
    import fcntl


def check_destination(output: Path | None, *, resumes: bool, found_batch: bool) -> None:
    if output is None or not output.is_file() or not output.stat().st_size:
        return
    if not resumes:
        raise UsageError(f"{output} exists. Go on with --resume, or name another --output")
    with output.open("rb") as stream:
        if not is_our_output(stream.readline(1024 * 1024)):
            raise UsageError(f"{output} is not the output of a batch, so it is not overwritten")
    if not found_batch:
        raise UsageError(
            f"the store has no batch with these tasks from which to rebuild {output}. "
            "Give the same tasks and --store from the same folder, or name another --output"
        )


@contextmanager
def open_destination(output: Path | None, console: Console) -> Iterator[Callable[[str], None]]:
    """Yield a function that writes a line. It blocks, and raises `OutputError`."""
    if output is None:
        if sys.stdout is None:
            raise UsageError("stdout is closed, so the results would be lost")
        if not is_terminal(sys.stdout):
            yield emit
        elif console.is_terminal:  # Above the live view.
            yield lambda text: console.out(printable(text), end="", highlight=False)
        else:
            yield lambda text: emit(printable(text))
        return
    try:
        fd = os.open(output, os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    try:
        if output.is_file():
            _claim(fd, output)
        yield partial(_write, fd, output)
    finally:
        os.close(fd)


def _claim(fd: int, output: Path) -> None:
    with suppress(OSError):  # A file system without locks.
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another batch is writing {output}") from None
    os.ftruncate(fd, 0)


def _write(fd: int, output: Path, text: str) -> None:
    unwritten = memoryview(text.encode(errors="backslashreplace"))
    try:
        while unwritten:
            unwritten = unwritten[os.write(fd, unwritten) :]
    except OSError as error:
        raise OutputError(f"cannot write {output}: {error.strerror}") from error
