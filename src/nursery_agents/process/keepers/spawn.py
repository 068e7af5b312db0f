"""Starts a process in the state that it would have if the supervisor had started it.

A sandbox's first process uses this module too, so the module imports only what loads at once.
"""

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

# Python ignores these signals from its start, and `subprocess` undoes that for a child.
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
# A keeper survives these signals, because only its supervisor's orders or death should end it.
_SURVIVED = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
LONGEST_ERROR_BYTES = 8192  # An error may name a path of 4,096 bytes.


class Spawner:
    """Starts processes with the signal mask and dispositions that the keeper server began with.

    Making a spawner sets up the signals of the keeper server and its keepers. Each spawn undoes
    that set-up in the new process.

    A spawn is `fork` and `execve`. `os.posix_spawn` would be cheaper, but glibc's version leaves
    the signals 32 and 33 ignored in the new process, and Python refuses to name those two in the
    set of signals to reset. Nor could it make the new process alone ignore SIGCHLD.

    Args:
        sigchld: Whether a new process ignores SIGCHLD, and whether it blocks SIGCHLD. By default,
            both are as this process has them now.
    """

    def __init__(self, sigchld: tuple[bool, bool] | None = None) -> None:
        ignored = {
            n for n in (_signal.SIGCHLD, *_SURVIVED) if _signal.getsignal(n) == _signal.SIG_IGN
        }
        blocked = _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGCHLD])
        self.sigchld = sigchld or (_signal.SIGCHLD in ignored, _signal.SIGCHLD in blocked)
        for number in (_signal.SIGCHLD, *_IGNORED_BY_PYTHON, *set(_SURVIVED) - ignored):
            _signal.signal(number, lambda *_: None)  # Exec resets a handler, but keeps SIG_IGN.

    def spawn(
        self,
        argv: list[bytes],
        cwd: bytes,
        env: dict[bytes, bytes],
        stdio: "Sequence[int]",
        after_fork: "Callable[[], None]" = lambda: None,
    ) -> int:
        """Start a process in a session of its own, and return its pid. Raises `OSError`.

        The new process first calls `after_fork`.
        """
        error_reader, error_writer = os.pipe()
        try:
            try:
                pid = os.fork()
                if pid == 0:
                    self._execute(argv, cwd, env, stdio, after_fork, error_writer)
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
        stdio: "Sequence[int]",
        after_fork: "Callable[[], None]",
        error_writer: int,
    ) -> "NoReturn":
        """Turn the forked process into the program, or write why not to `error_writer`."""
        try:
            after_fork()
            os.setsid()
            for number, fd in enumerate(stdio):
                os.dup2(fd, number)
            os.chdir(cwd)
            ignores_sigchld, blocks_sigchld = self.sigchld
            if ignores_sigchld:
                _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
            if blocks_sigchld:
                _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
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
