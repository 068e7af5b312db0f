"""Makes each bash report its pid to the keeper, on systems where a keeper gets no orphans.

An agent runs each command in a bash with a session of its own, which may exit within milliseconds
and leave a job behind. macOS hides the environment of its own programs, so only the session says
which child such a job belongs to. A bash that is not interactive first runs the file that BASH_ENV
names, so that file makes the report.
"""

import os
import shlex
from contextlib import suppress
from typing import Final

_USERS_BASH_ENV: Final = b"NURSERY_AGENTS_BASH_ENV"
# The script opens the FIFO to read as well as write, which never waits, even if the keeper is gone.
_SCRIPT: Final = """\
{{ echo $$ 1<>{fifo}; }} 2>/dev/null || :
if [ -r "${{{variable}-}}" ]; then . "${variable}"; fi
"""


class ShellReports:
    """The FIFO to which one child's shells write their pids, and the script that has them do so."""

    def __init__(self, folder: str) -> None:
        self._fifo_path = os.path.join(folder, "shells")
        self._script = os.path.join(folder, "bash-env")
        # A keeper below another keeper must not take the other's script for the user's.
        self._variable = _USERS_BASH_ENV + b"_" + os.urandom(4).hex().encode()
        self._fifo: int | None = None

    def environment(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Return `env` with our script as BASH_ENV, ahead of the user's. Raises `OSError`."""
        if self._fifo is None:
            os.mkfifo(self._fifo_path, 0o600)
            text = _SCRIPT.format(
                fifo=shlex.quote(self._fifo_path), variable=self._variable.decode()
            )
            with open(self._script, "wb") as script:
                script.write(os.fsencode(text))
            self._fifo = os.open(self._fifo_path, os.O_RDWR | os.O_NONBLOCK)
        with_script = {**env, b"BASH_ENV": os.fsencode(self._script)}
        if b"BASH_ENV" in env:
            with_script[self._variable] = env[b"BASH_ENV"]
        return with_script

    def watches(self) -> list[int]:
        """Return the descriptors that are readable when a shell has reported."""
        return [] if self._fifo is None else [self._fifo]

    def take_pids(self) -> set[int]:
        """Return the pids of the shells that have started since the last call."""
        with suppress(BlockingIOError):
            if self._fifo is not None:
                words = os.read(self._fifo, 1024 * 1024).split()
                return {int(word) for word in words if word.isdigit() and int(word) > 1}
        return set()
