"""Starts a process in the state that it would have if the supervisor had started it."""

import os
import signal
from collections.abc import Sequence
from typing import Final, NoReturn

# Python ignores these signals from its start, and `subprocess` undoes that for a child.
_IGNORED_BY_PYTHON: Final = (signal.SIGPIPE, signal.SIGXFSZ)
# A keeper survives these signals, because only its supervisor's orders or death should end it.
_SURVIVED: Final = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
LONGEST_ERROR_BYTES: Final = 8192  # An error may name a path of 4,096 bytes.


class Spawner:
    """Starts processes with the signal mask and dispositions that the keeper server began with.

    Making a spawner sets up the signals of the keeper server and its keepers. Each spawn undoes
    that set-up in the new process.

    A spawn is `fork` and `execve`. `os.posix_spawn` would be cheaper, but glibc's version leaves
    the signals 32 and 33 ignored in the new process, and Python refuses to name those two in the
    set of signals to reset. Nor could it make the new process alone ignore SIGCHLD.
    """

    def __init__(self) -> None:
        ignored = {n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN}
        blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._sigchld_was_ignored = signal.SIGCHLD in ignored
        self._sigchld_was_blocked = signal.SIGCHLD in blocked
        for number in (signal.SIGCHLD, *_IGNORED_BY_PYTHON, *set(_SURVIVED) - ignored):
            signal.signal(number, lambda *_: None)  # Exec resets a handler, but keeps SIG_IGN.

    def spawn(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: Sequence[int]
    ) -> int:
        """Start a process in a session of its own, and return its pid. Raises `OSError`."""
        error_reader, error_writer = os.pipe()
        try:
            try:
                pid = os.fork()
                if pid == 0:
                    self._execute(argv, cwd, env, stdio, error_writer)
            finally:
                os.close(error_writer)
            # An exec that succeeds closes the pipe, so this then reads nothing.
            reason = os.read(error_reader, LONGEST_ERROR_BYTES)
        finally:
            os.close(error_reader)
        if reason:
            os.waitpid(pid, 0)  # Otherwise the failed fork could be counted as a leftover.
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
        """Turn the forked process into the program, or write why not to `error_writer`."""
        try:
            os.setsid()
            for number, fd in enumerate(stdio):
                os.dup2(fd, number)
            os.chdir(cwd)
            if self._sigchld_was_ignored:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if self._sigchld_was_blocked:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            env.pop(b"", None)  # `os.environ` can have a nameless variable, which `execve` refuses.
            os.execve(argv[0], argv, env)
        except (OSError, ValueError) as error:
            os.write(error_writer, _describe(error, argv[0]).encode(errors="replace"))
        finally:
            os._exit(127)


def _describe(error: OSError | ValueError, program: bytes) -> str:
    """Return the error's message, with the path that it concerns as text and not as bytes."""
    if isinstance(error, OSError):
        return str(OSError(error.errno, error.strerror, os.fsdecode(error.filename or program)))
    return str(error)
