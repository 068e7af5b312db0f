"""A command's standard streams, through which it reads and prints everything."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO, cast

from cyclopts import Parameter

from .._secrets.masker import Masker, masker_for
from .exits import OutputError
from .text import printable

# The methods import rich only as they need it, since that takes a tenth of a short command's time.
if TYPE_CHECKING:
    from rich.console import Console, RenderableType


@Parameter(parse=False)
class Terminal:
    """The stdin, stdout and stderr of one command, each of which may be a pipe or a file too.

    Results go to stdout, through `emit`. Progress and errors go to stderr, through `say` and
    `complain`, with secrets masked. A stream is None if it was closed when the process started.
    """

    def __init__(self, stdin: TextIO | None, stdout: TextIO | None, stderr: TextIO | None) -> None:
        self._stdin = stdin
        self._stdout = stdout
        self._stderr = stderr
        self._masker = masker_for()

    @property
    def has_stdout(self) -> bool:
        return self._stdout is not None

    @property
    def stdin_is_tty(self) -> bool:
        return _is_tty(self._stdin)

    @property
    def stdout_is_tty(self) -> bool:
        return _is_tty(self._stdout)

    @property
    def stderr_is_tty(self) -> bool:
        return _is_tty(self._stderr)

    @property
    def stdin(self) -> BinaryIO | None:
        return None if self._stdin is None else self._stdin.buffer

    @property
    def width(self) -> int | None:
        """How many characters fit in a line of stdout. None if stdout is not a terminal."""
        return shutil.get_terminal_size().columns if self.stdout_is_tty else None

    def output_files(self) -> list[Path]:
        """Return the files to which stdout and stderr are redirected, as far as Linux tells."""
        files = []
        for stream in filter(None, [self._stdout, self._stderr]):
            with suppress(OSError, ValueError):
                file = Path(os.readlink(f"/proc/self/fd/{stream.fileno()}"))
                if file.is_absolute() and file.is_file():
                    files.append(file)
        return files

    def hide_secrets(self, masker: Masker) -> None:
        """Mask these secrets on stderr, as well as the secrets of this process's environment."""
        self._masker = masker.union(self._masker)

    def emit(self, text: str) -> None:
        """Write `text` to stdout unchanged. Raises `OutputError`."""
        self.emit_bytes(text.encode(errors="backslashreplace"))

    def emit_bytes(self, data: bytes) -> None:
        if self._stdout is None:
            raise OutputError("stdout is closed")
        try:
            self._stdout.buffer.write(data)
            self._stdout.buffer.flush()
        except OSError as error:
            _discard_output(self._stdout)
            raise OutputError(str(error)) from error

    def say(self, text: str, end: str = "\n") -> None:
        """Write a line of progress to stderr."""
        self._write_to_stderr(printable(self._masker.excerpt(text)) + end)

    def complain(self, text: str) -> None:
        """Write an error or a warning to stderr."""
        self.say(f"nursery-agents: {text}")

    def show_error(self, renderable: "RenderableType") -> None:
        """Draw something of rich's on stderr."""
        console = self.stderr_console()
        with console.capture() as capture:
            console.print(renderable)
        self._write_to_stderr(capture.get())

    @contextmanager
    def printing(self) -> Iterator["Console"]:
        """Yield a rich console, and `emit` what the block has printed on that console."""
        console = self.stdout_console()
        with console.capture() as capture:
            yield console
        self.emit(capture.get())

    def stdout_console(self) -> "Console":
        from rich.console import Console

        return Console(file=self._stdout)

    def stderr_console(self) -> "Console":
        from rich.console import Console

        return Console(file=self._stderr, stderr=True)

    @contextmanager
    def live_view(
        self, console: "Console", render: Callable[[], "RenderableType"]
    ) -> Iterator[None]:
        """Keep drawing `render()` from a thread, and wipe the drawing at the end of the block.

        Meanwhile `say` prints above the drawing. Nothing is drawn unless `console` is a terminal.
        """
        if not console.is_terminal:
            yield
            return
        from rich.file_proxy import FileProxy
        from rich.live import Live

        live = Live(get_renderable=render, console=console, transient=True, redirect_stdout=False)
        stderr = self._stderr
        live.start()
        if stderr is not None:
            self._stderr = cast("TextIO", FileProxy(console, stderr))
        try:
            yield
        finally:
            self._stderr = stderr
            with suppress(OSError):
                live.stop()

    def _write_to_stderr(self, text: str) -> None:
        """Write and flush. To lose progress, as after a hang-up, is no reason to stop a command."""
        if self._stderr is None:
            return
        try:
            self._stderr.write(text)
            self._stderr.flush()
        except BrokenPipeError:
            _discard_output(self._stderr)
        except OSError:
            pass


def _is_tty(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _discard_output(stream: TextIO) -> None:
    """Point a stream that has failed at /dev/null.

    Otherwise Python would flush the stream again as it exits, and exit with code 120.
    """
    with suppress(OSError), open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), stream.fileno())
