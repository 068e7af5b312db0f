"""The first process in a sandbox, which starts and reaps the sandbox's processes for a keeper.

bubblewrap's own first process would not do. That process either ends the whole sandbox when one
command exits, with no grace for the others, or outlives a killed keeper. It also turns a signal
into an exit code.

Stdin is a socket to the keeper, whose end is in `sandbox.py`. This file runs as a script once for
each sandbox, so it imports only modules that load at once. `socket`, `signal` and `typing` would
double its cost.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import time

NAME = b"nursery-sandbox"
NUMBER_BYTES = 4
# An order is one of these words, followed by what the comment lists.
SET_UP = "set up"  # the seconds for which the sandbox outlives its keeper; the files to write
SPAWN = (
    "spawn"  # argv, cwd, env; with the descriptors stdin, stdout, stderr and one for the outcome
)
KILL_GROUP = "kill group"  # the pid of a process that SPAWN started
END = "end"

_KEEPER = 0
_DESCRIPTORS = 4
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_SURVIVED = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)


class SandboxInit:
    """The main loop of the first process in a sandbox."""

    def __init__(self) -> None:
        self._keeper = _socket.socket(fileno=_KEEPER)
        self._signals, writer = os.pipe()
        os.set_blocking(writer, False)
        _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        survived = [each for each in _SURVIVED if _signal.getsignal(each) != _signal.SIG_IGN]
        for number in (_signal.SIGCHLD, *_IGNORED_BY_PYTHON, *survived):
            _signal.signal(number, lambda *_: None)  # Exec resets a handler, but keeps SIG_IGN.
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGCHLD])
        self._spawned: set[int] = set()
        self._is_ending = False
        self._grace = 0.0

    def serve(self) -> None:
        """Return once the sandbox is to end and is empty, or soon after the keeper's death.

        If this process is pid 1, its exit makes the kernel kill all that is left in the sandbox.
        """
        while self._reap() or not self._is_ending:
            if _KEEPER in self._wait([_KEEPER], None) and not self._take_order():
                break
        deadline = time.monotonic() + self._grace
        while self._reap() and time.monotonic() < deadline:
            self._wait([], max(deadline - time.monotonic(), 0))

    def _wait(self, fds: list[int], seconds: float | None) -> list[int]:
        readable = select.select([self._signals, *fds], [], [], seconds)[0]
        if self._signals in readable:
            os.read(self._signals, 4096)
        return readable

    def _take_order(self) -> bool:
        """Carry out one order. Return False if the keeper is gone."""
        room = _socket.CMSG_SPACE(_DESCRIPTORS * NUMBER_BYTES)
        try:
            header, rights, _, _ = self._keeper.recvmsg(
                NUMBER_BYTES, room, _socket.MSG_CMSG_CLOEXEC
            )
            length = int.from_bytes(header)
            body = bytearray()
            while len(body) < length:
                data = self._keeper.recv(length - len(body))
                if not data:
                    return False
                body += data
        except ConnectionError:
            return False
        if not body:
            return False
        word, *arguments = marshal.loads(body)
        if word == SET_UP:
            self._set_up(*arguments)
        elif word == SPAWN:
            *stdio, outcome = memoryview(rights[0][2]).cast("i")
            self._spawn(stdio, outcome, *arguments)
        elif word == KILL_GROUP and arguments[0] in self._spawned:
            _kill_group(arguments[0])
        elif word == END:
            self._is_ending = True
        return True

    def _set_up(self, grace: float, files: dict[str, bytes]) -> None:
        self._grace = grace
        for path, content in files.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
        with open("/proc/self/comm", "wb") as name:
            name.write(NAME)
        self._tell_keeper(b".")

    def _spawn(
        self, stdio: list[int], outcome: int, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]
    ) -> None:
        """Start a process, which writes its pid to `outcome`, and then why it could not start."""
        try:
            pid = os.fork()
        except OSError as error:
            os.write(outcome, bytes(NUMBER_BYTES) + str(error).encode())
        else:
            if pid == 0:
                _execute(stdio, outcome, argv, cwd, env)
            self._spawned.add(pid)
        for fd in (*stdio, outcome):
            os.close(fd)

    def _reap(self) -> bool:
        """Report and reap each dead child, and return whether any child is left.

        The report comes first, so that no exit is lost if this process is killed.
        """
        while True:
            try:
                dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return False
            if dead is None:
                return True
            # During the ending, the keeper also looks at the tree again after each orphan's death.
            if dead.si_pid in self._spawned or self._is_ending:
                code = dead.si_status if dead.si_code == os.CLD_EXITED else -dead.si_status
                numbers = (each.to_bytes(NUMBER_BYTES, signed=True) for each in (dead.si_pid, code))
                self._tell_keeper(b"".join(numbers))
            self._spawned.discard(dead.si_pid)
            os.waitpid(dead.si_pid, 0)

    def _tell_keeper(self, report: bytes) -> None:
        try:
            self._keeper.sendall(report)
        except ConnectionError:
            self._is_ending = True


def _kill_group(leader: int) -> None:
    """Kill a group that is provably ours, because its leader is a child that is not reaped."""
    try:
        os.killpg(leader, _signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _execute(
    stdio: list[int], outcome: int, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]
) -> None:
    """Turn the forked process into the program. This never returns."""
    try:
        os.setsid()
        os.write(outcome, os.getpid().to_bytes(NUMBER_BYTES))
        for number, fd in enumerate(stdio):
            os.dup2(fd, number)
        os.chdir(cwd)
        env.pop(b"", None)  # `os.environ` can have a nameless variable, which `execve` refuses.
        os.execve(argv[0], argv, env)
    except OSError as error:
        plain = OSError(error.errno, error.strerror, os.fsdecode(error.filename or argv[0]))
        os.write(outcome, str(plain).encode(errors="replace"))
    except ValueError as error:
        os.write(outcome, str(error).encode(errors="replace"))
    finally:
        os._exit(127)


if __name__ == "__main__":
    SandboxInit().serve()
    os._exit(0)
