"""Writing a batch's results to stdout or to a file. Every function here may block."""

import hashlib
import io
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

import attrs
from rich.console import Console

from ...batch._output import is_our_output
from ...store._redirection import redirected
from ..exits import OutputError, UsageError
from ..terminal import Terminal
from ..text import printable

if sys.platform != "win32":
    import fcntl

# A function that writes one result. It takes the result's line, and whether the result is from an
# earlier run, and may raise `OutputError`.
Write = Callable[[str, bool], None]
_LONGEST_HEADER: Final = 16 * 1024 * 1024


@attrs.frozen
class OldOutput:
    """The output file that an earlier run left, as a resume found it.

    Attributes:
        can_be_rebuilt: The store and the input have everything that is in the file.
        stored_results: The new output is whole once it has this many results of earlier runs.
    """

    status: os.stat_result
    can_be_rebuilt: bool
    stored_results: int


def has_contents(output: Path | None) -> bool:
    return output is not None and output.is_file() and output.stat().st_size > 0


def is_regular(output: Path) -> bool:
    """Whether the output is or will be a regular file, and not a pipe or a device."""
    return output.is_file() or not output.exists()


def spill_file(output: Path) -> Path:
    """Return the file in which results wait if the store has refused them."""
    return redirected(output.with_name(f"{output.name}.unstored"))


def draft_file(output: Path) -> Path:
    """Return the file in which a resume writes the new output."""
    return output.with_name(f".{output.name}.draft")


def check_destination(output: Path | None, *, resumes: bool, found_batch: bool) -> None:
    """Raise `UsageError` if writing to `output` could destroy what is there."""
    if output is None or not has_contents(output):
        return
    if not resumes:
        raise UsageError(f"{output} exists. Go on with --resume, or name another --output")
    with output.open("rb") as stream:
        if not is_our_output(stream.read(_LONGEST_HEADER)):
            raise UsageError(f"{output} is not the output of a batch, so it is not overwritten")
    if not found_batch:
        raise UsageError(
            f"the store has no batch with these tasks from which to rebuild {output}, which may be "
            "the only copy of their results. Give the same tasks and --store from the same "
            "folder. If the store was deleted or pruned, name another --output"
        )


@contextmanager
def open_destination(
    terminal: Terminal, console: Console, output: Path | None, old: OldOutput | None
) -> Iterator[Write]:
    """Yield a function that writes to `output`, or to stdout. `console` draws the live view.

    Leaving the block raises `OutputError` if the file is not whole and cannot be made whole.
    """
    if output is None:
        show = _to_stdout(terminal, console)
        yield lambda text, _: show(text)
        return
    with ExitStack() as files:
        try:
            file = _OutputFile(output, old, files, terminal)
        except OSError as error:
            raise UsageError(f"cannot write {output}: {error.strerror}") from None
        yield file.write
        file.finish()


def _to_stdout(terminal: Terminal, console: Console) -> Callable[[str], None]:
    if not terminal.has_stdout:
        raise UsageError("stdout is closed, so the results would be lost")
    if not terminal.stdout_is_tty:
        return terminal.emit
    if console.is_terminal:  # The console prints above the live view.
        return lambda text: console.out(printable(text), end="", highlight=False)
    return lambda text: terminal.emit(printable(text))


def _open_privately(path: str, flags: int) -> int:
    """Open a file that only its owner may read, since an output holds whole conversations."""
    fd = os.open(path, flags, 0o600)
    with suppress(OSError):  # The file may be another user's, or its file system may lack modes.
        if os.path.isfile(fd):
            os.fchmod(fd, 0o600)
    return fd


def _open_unless_link(path: str, flags: int) -> int:
    return _open_privately(path, flags | os.O_NOFOLLOW)


class _OutputFile:
    """A batch's output file, locked against other batches.

    A resume writes to a draft. The draft replaces the old output once the draft has every result
    of the earlier runs, so that a kill loses no row.
    """

    def __init__(
        self, output: Path, old: OldOutput | None, files: ExitStack, terminal: Terminal
    ) -> None:
        self._terminal = terminal
        self._name = output
        self._is_regular = is_regular(output)
        self._path = output.resolve() if self._is_regular else output
        self._draft = draft_file(self._path)
        self._old = old
        self._restored = 0
        self._digest = hashlib.sha256()
        self._file = self._open(self._path, files)
        if old is not None:
            self._draft.unlink(missing_ok=True)  # An agent may have put a link there.
            self._file = self._open(self._draft, files)
            files.callback(self._drop_draft)
        elif has_contents(self._path):
            raise UsageError(f"another program has just written {output}")

    def write(self, text: str, is_resumed: bool) -> None:
        data = text.encode(errors="backslashreplace")
        with self._as_output_errors():
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._digest.update(data)
            if is_resumed:
                self._restored += 1
            if self._old is not None and self._restored >= self._old.stored_results:
                self._replace_old(self._old)

    def finish(self) -> None:
        """Check the file, and put it back if another program has replaced or removed it."""
        with self._as_output_errors():
            if self._old is not None:
                self._replace_old(self._old)
            if not self._is_regular:
                return
            self._file.seek(0)
            if hashlib.file_digest(self._file, "sha256").digest() != self._digest.digest():
                raise OutputError(f"another program has changed {self._name}, so it is not whole")
            if not self._is_in_place():
                self._put_back()

    def _open(self, path: Path, files: ExitStack) -> io.FileIO:
        mode, opener = ("a+", _open_unless_link) if self._is_regular else ("w", _open_privately)
        file = files.enter_context(io.FileIO(path, mode, opener=opener))
        if self._is_regular:
            with suppress(OSError):  # The file system may lack locks.
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise UsageError(f"another batch is writing {self._name}") from None
        return file

    def _replace_old(self, old: OldOutput) -> None:
        os.fsync(self._file.fileno())
        with suppress(FileNotFoundError):
            now = self._path.stat()
            is_same = (now.st_size, now.st_mtime_ns) == (old.status.st_size, old.status.st_mtime_ns)
            if not (old.can_be_rebuilt and is_same):
                self._move_aside("has cells or rows that the new output would lack")
        self._draft.replace(self._path)
        self._old = None

    def _drop_draft(self) -> None:
        if self._old is not None:
            self._draft.unlink(missing_ok=True)

    def _is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        return False

    def _put_back(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file.seek(0)
        self._draft.unlink(missing_ok=True)
        with open(self._draft, "xb", opener=_open_privately) as copy:
            shutil.copyfileobj(self._file, copy)
        if self._path.exists():
            self._move_aside("was replaced while the batch ran")
        self._draft.replace(self._path)

    def _move_aside(self, why: str) -> None:
        stem = self._path.stem
        suffix = self._path.suffix
        names = (self._path.with_name(f"{stem}.old-{n}{suffix}") for n in itertools.count(1))
        aside = next(each for each in names if not os.path.lexists(each))
        self._path.rename(aside)
        self._terminal.say(f"note: {self._name} {why}, so that file is now {aside}")

    @contextmanager
    def _as_output_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"cannot write {self._name}: {error.strerror}") from error
