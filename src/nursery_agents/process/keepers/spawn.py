"""Starting the leader as if the supervisor had."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NoReturn

from .vfork import Vforker

# Python ignores these from its start, and `subprocess` undoes that for a child.
_IGNORED_BY_PYTHON: Final = (signal.SIGPIPE, signal.SIGXFSZ)
# Only its lifeline ends a keeper.
_OUTLIVED: Final = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Spawner:
    """Making one sets up the signals of the warden and its keepers, in ways that a spawn undoes."""

    def __init__(self, *, on_linux: bool) -> None:
        ignored = {n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN}
        blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._sigchld_was_ignored = signal.SIGCHLD in ignored
        self._sigchld_was_blocked = signal.SIGCHLD in blocked
        for number in (signal.SIGCHLD, *_IGNORED_BY_PYTHON, *set(_OUTLIVED) - ignored):
            signal.signal(number, lambda *_: None)  # Exec resets a handler, but keeps SIG_IGN.
        self._vforker = None
        if on_linux and not (self._sigchld_was_ignored or self._sigchld_was_blocked):
            with suppress(OSError):  # Before glibc 2.26 it cannot start a session.
                self._vforker = Vforker()

    def spawn(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: Sequence[int]
    ) -> int:
        """Return the pid of a new session's leader, or raise `OSError`."""
        if self._vforker:
            return self._vforker.spawn(argv, cwd, env, stdio)
        errors, error_writer = os.pipe()
        try:
            try:
                if (pid := os.fork()) == 0:
                    self._execute(argv, cwd, env, stdio, error_writer)
            finally:
                os.close(error_writer)
            reason = os.read(errors, 512)  # Nothing, if the pipe was closed by exec.
        finally:
            os.close(errors)
        if reason:
            raise OSError(reason.decode(errors="replace"))
        return pid

    def _execute(
        self,
        argv: list[bytes],
        cwd: bytes,
        env: dict[bytes, bytes],
        stdio: Sequence[int],
        error_writer: int,
    ) -> NoReturn:
        try:
            os.setsid()
            for number, fd in enumerate(stdio):
                os.dup2(fd, number)
            os.chdir(cwd)
            if self._sigchld_was_ignored:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if self._sigchld_was_blocked:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            os.execve(argv[0], argv, env)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError):
                error.filename = os.fsdecode(error.filename or argv[0])
            os.write(error_writer, str(error).encode(errors="replace"))
        finally:
            os._exit(127)
