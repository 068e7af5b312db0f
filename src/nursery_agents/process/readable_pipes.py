"""A process's pipes, whose stderr can be brought up to date at any moment."""

import os
from contextlib import suppress
from typing import Final

from .pipes import Pipes

_LARGEST_PIPE_BYTES: Final = 1024 * 1024


class ReadablePipes(Pipes):
    def stderr_so_far(self) -> str:
        """The end of stderr, with all that the process wrote there before its latest stdout."""
        with suppress(BlockingIOError):
            self._keep_stderr(os.read(self._stderr.fileno(), _LARGEST_PIPE_BYTES))
        return self.stderr
