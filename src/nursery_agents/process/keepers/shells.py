"""Having each bash say that it has started, where a keeper gets no orphans.

An agent runs each command in a bash with a session of its own, which may exit within milliseconds
and leave a job behind. macOS hides the environment of its own programs, so only the session says
whose such a job is. A bash that is not interactive first runs the file that BASH_ENV names.
"""

import os
import shlex
from contextlib import suppress
from typing import Final

_OLD_VARIABLE: Final = b"NURSERY_AGENTS_BASH_ENV"
# Opening a FIFO for reading too never waits, even if the keeper is gone.
_SCRIPT: Final = """\
{{ echo $$ 1<>{fifo}; }} 2>/dev/null || :
if [ -r "${{{variable}-}}" ]; then . "${variable}"; fi
"""


class Shells:
    def __init__(self, folder: str) -> None:
        self._fifo_path = os.path.join(folder, "shells")
        self._script = os.path.join(folder, "bash-env")
        # A keeper below another keeper must not take the other's script for the user's.
        self._variable = _OLD_VARIABLE + b"_" + os.urandom(4).hex().encode()
        self._fifo: int | None = None

    def environment(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Raises `OSError`."""
        if self._fifo is None:
            os.mkfifo(self._fifo_path, 0o600)
            text = _SCRIPT.format(
                fifo=shlex.quote(self._fifo_path), variable=self._variable.decode()
            )
            with open(self._script, "wb") as script:
                script.write(os.fsencode(text))
            self._fifo = os.open(self._fifo_path, os.O_RDWR | os.O_NONBLOCK)
        users = {self._variable: env[b"BASH_ENV"]} if b"BASH_ENV" in env else {}
        return {**env, **users, b"BASH_ENV": os.fsencode(self._script)}

    def watches(self) -> list[int]:
        return [] if self._fifo is None else [self._fifo]

    def take_news(self) -> set[int]:
        """The pids of the shells that have started since the last call."""
        with suppress(BlockingIOError):
            if self._fifo is not None:
                words = os.read(self._fifo, 1024 * 1024).split()
                return {int(word) for word in words if word.isdigit() and int(word) > 1}
        return set()
