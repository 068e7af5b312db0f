"""Where a batch's results go. All of this may block."""

import hashlib
import io
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import attrs
from rich.console import Console

from ...batch._output import is_our_output
from ..terminal import OutputError, UsageError, emit, is_terminal, printable, say

if sys.platform != "win32":
    import fcntl

# It gets a result's line, and whether that result is from an earlier run. It raises `OutputError`.
Write = Callable[[str, bool], None]


@attrs.frozen
class OldOutput:
    """The output that a resume finds.

    Attributes:
        is_dispensable: The store and the input have all that is in it.
        stored_results: The new output is whole once it has this many results of earlier runs.
    """

    status: os.stat_result
    is_dispensable: bool
    stored_results: int


def has_contents(output: Path | None) -> bool:
    return output is not None and output.is_file() and output.stat().st_size > 0


def spill_file(output: Path) -> Path:
    """Where results wait that the store would not take."""
    return output.with_name(f"{output.name}.unstored")


def check_destination(output: Path | None, *, resumes: bool, found_batch: bool) -> None:
    if output is None or not has_contents(output):
        return
    if not resumes:
        raise UsageError(f"{output} exists. Go on with --resume, or name another --output")
    with output.open("rb") as stream:
        if not is_our_output(stream.readline(1024 * 1024)):
            raise UsageError(f"{output} is not the output of a batch, so it is not overwritten")
    if not found_batch:
        raise UsageError(
            f"the store has no batch with these tasks from which to rebuild {output}, which may be "
            "the only copy of their results. Give the same tasks and --store from the same "
            "folder. If the store was deleted or pruned, name another --output"
        )


@contextmanager
def open_destination(
    output: Path | None, old: OldOutput | None, console: Console
) -> Iterator[Write]:
    """Leaving raises `OutputError` if a file is not whole, and cannot be made so."""
    if output is None:
        show = _to_stdout(console)
        yield lambda text, _: show(text)
        return
    with ExitStack() as files:
        try:
            file = _OutputFile(output, old, files)
        except OSError as error:
            raise UsageError(f"cannot write {output}: {error.strerror}") from None
        yield file.write
        file.finish()


def _to_stdout(console: Console) -> Callable[[str], None]:
    if sys.stdout is None:
        raise UsageError("stdout is closed, so the results would be lost")
    if not is_terminal(sys.stdout):
        return emit
    if console.is_terminal:  # Above the live view.
        return lambda text: console.out(printable(text), end="", highlight=False)
    return lambda text: emit(printable(text))


def _open_privately(path: str, flags: int) -> int:
    """An output has whole conversations in it, so only its owner may read it."""
    fd = os.open(path, flags, 0o600)
    with suppress(OSError):  # The file may be another user's, or its file system may lack modes.
        if os.path.isfile(fd):
            os.fchmod(fd, 0o600)
    return fd


class _OutputFile:
    """On a resume it writes a draft, which replaces the old output once it is as whole."""

    def __init__(self, output: Path, old: OldOutput | None, files: ExitStack) -> None:
        self._name = output
        self._is_regular = output.is_file() or not output.exists()  # It may be a pipe.
        self._path = output.resolve() if self._is_regular else output
        self._draft = self._path.with_name(f".{self._path.name}.draft")
        self._old = old
        self._restored = 0
        self._digest = hashlib.sha256()
        self._file = self._open(self._path, files)
        if old is not None:
            self._file = self._open(self._draft, files)
            files.callback(self._drop_draft)
            self._file.truncate(0)
        elif has_contents(self._path):
            raise UsageError(f"another program has just written {output}")

    def write(self, text: str, is_resumed: bool) -> None:
        data = text.encode(errors="backslashreplace")
        with self._explained():
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._digest.update(data)
            self._restored += is_resumed
            if self._old is not None and self._restored >= self._old.stored_results:
                self._replace_old(self._old)

    def finish(self) -> None:
        """Another program may have replaced, edited or removed the file."""
        with self._explained():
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
        mode = "a+" if self._is_regular else "w"
        file = files.enter_context(io.FileIO(path, mode, opener=_open_privately))
        if self._is_regular:
            with suppress(OSError):  # A file system without locks.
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
            if not (old.is_dispensable and is_same):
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
        with open(self._draft, "wb", opener=_open_privately) as copy:
            shutil.copyfileobj(self._file, copy)
        if self._path.exists():
            self._move_aside("was replaced while the batch ran")
        self._draft.replace(self._path)

    def _move_aside(self, why: str) -> None:
        stem, suffix = self._path.stem, self._path.suffix
        places = (self._path.with_name(f"{stem}.old-{n}{suffix}") for n in itertools.count(1))
        place = next(each for each in places if not os.path.lexists(each))
        self._path.rename(place)
        say(f"note: {self._name} {why}, so that file is now {place}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"cannot write {self._name}: {error.strerror}") from error
