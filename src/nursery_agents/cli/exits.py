"""The exit codes, and the errors with which a command ends early."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from .._values.lifecycle import EXIT_CODES, State

OK: Final = 0
FAILED: Final = 1
USAGE: Final = 2
TIMED_OUT: Final = EXIT_CODES[State.TIMED_OUT]
CANCELLED: Final = EXIT_CODES[State.CANCELLED]


class UsageError(Exception):
    """The command was called wrongly. The message says how."""


class OutputError(Exception):
    """The command's output, on stdout or in a file, cannot be written."""

    @property
    def reader_has_left(self) -> bool:
        """Whether the output is a pipe that its reader has closed, as `head` does."""
        return isinstance(self.__cause__, BrokenPipeError)


@contextmanager
def checking_arguments() -> Iterator[None]:
    """Open a block in which a `ValueError` means that the library refused the user's arguments."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None
