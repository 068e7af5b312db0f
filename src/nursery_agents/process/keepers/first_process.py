"""The first process in a sandbox, which starts and reaps the sandbox's processes for a keeper.

bubblewrap's own first process would not do. That process either ends the whole sandbox when one
command exits, with no grace for the others, or outlives a killed keeper. It also turns a signal
into an exit code.

Stdin brings the keeper's orders, and stdout takes the reports. The keeper's end is in `sandbox.py`.
Each sandbox pays for this module's imports, so they are only modules that load at once. `ctypes`,
`signal`, `socket` and `typing` would each add half to the cost.
"""

import _ctypes
import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import sys
import time

from .spawn import Spawner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .messages import Message

# An order is a message as in `messages.py`. The comment beside a word lists the rest of the tuple.
SET_UP = "set up"  # the grace after the keeper's death, the state of SIGCHLD, files; with the locks
SPAWN = "spawn"  # a number for the process, argv, cwd, env; with stdin, stdout and stderr
KILL_GROUP = "kill group"  # a process's number
END = "end"

# A report is one packet with a word, a process's number and a text. The kernel adds the pid that
# the sender has outside the sandbox.
READY = b"ready"
FORKED = b"forked"  # The new process sends this itself.
STARTED = b"started"
FAILED = b"failed"  # The text says why the process could not start.
EXITED = b"exited"  # The text is the exit code.
ORPHAN_EXITED = b"orphan"

_HEADER_BYTES = 4
_DESCRIPTORS_BYTES = 64
_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_RESTRICT_SELF = 446
_LANDLOCK_ASK_VERSION = 1
_LANDLOCK_VERSION_WITH_SCOPES = 6
_LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1


def main() -> None:
    """Set the sandbox up, and serve the keeper. Only a whole sandbox makes this process pid 1."""
    orders = _socket.socket(fileno=0)
    order = _receive(orders)
    if order is not None:
        # The locks stay open until this process exits, even if the keeper and its server are dead.
        (_, grace, sigchld, files), _locks = order
        for path, content in files.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
        _call("prctl", _PR_SET_NAME, b"nursery-sandbox", None, None, None)
        if os.getpid() == 1:
            # Otherwise the agent could trace this process, and open the locks' files through /proc.
            _require(_call("prctl", _PR_SET_DUMPABLE, None, None, None, None), "forbid tracing")
            _shut_out_abstract_sockets()
        FirstProcess(orders, Spawner(sigchld)).serve(grace)
    os._exit(0)


class FirstProcess:
    """The main loop of the first process in a sandbox."""

    def __init__(self, orders: _socket.socket, spawner: Spawner) -> None:
        self._orders = orders
        self._spawner = spawner
        self._signals, writer = os.pipe()
        os.set_blocking(writer, False)
        _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        self._numbers: dict[int, int] = {}  # The number of each unreaped process, by its pid.
        self._has_children = False
        self._is_ending = False

    def serve(self, grace: float) -> None:
        """Return once the sandbox is to end and is empty, or `grace` after the keeper's death.

        If this process is pid 1, its exit makes the kernel kill all that is left in the sandbox.
        """
        _report(READY)
        while self._has_children or not self._is_ending:
            if self._wait([self._orders.fileno()], None) and not self._take_order():
                break
        deadline = time.monotonic() + grace
        while self._has_children and time.monotonic() < deadline:
            self._wait([], max(deadline - time.monotonic(), 0))

    def _wait(self, fds: list[int], seconds: float | None) -> bool:
        """Reap one child, or else wait for an event. Return whether any of `fds` is readable.

        With one child at a time, a storm of forks cannot keep this process from its orders.
        """
        if self._reap_one():
            seconds = 0
        readable = select.select([self._signals, *fds], [], [], seconds)[0]
        if self._signals in readable:
            os.read(self._signals, 4096)
        return any(fd in readable for fd in fds)

    def _reap_one(self) -> bool:
        """Report and reap a dead child. Return whether anything has changed."""
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            had_children = self._has_children
            self._has_children = False
            return had_children
        if pid in self._numbers:
            _report(EXITED, self._numbers.pop(pid), str(os.waitstatus_to_exitcode(status)))
        elif pid:  # The keeper must look at the tree again, as it does after a SIGCHLD.
            _report(ORPHAN_EXITED)
        return bool(pid)

    def _take_order(self) -> bool:
        """Carry out one order. Return False if the keeper is gone."""
        order = _receive(self._orders)
        if order is None:
            return False
        (word, *arguments), fds = order
        if word == SPAWN:
            self._spawn(fds, *arguments)
        elif word == KILL_GROUP:
            self._kill_group(*arguments)
        elif word == END:
            self._is_ending = True
        return True

    def _spawn(
        self, stdio: list[int], number: int, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]
    ) -> None:
        try:
            pid = self._spawner.spawn(argv, cwd, env, stdio, lambda: _report(FORKED, number))
        except OSError as error:
            _report(FAILED, number, str(error))
        else:
            self._numbers[pid] = number
            self._has_children = True
            _report(STARTED, number)
        for fd in stdio:
            os.close(fd)

    def _kill_group(self, number: int) -> None:
        for pid in (pid for pid, each in self._numbers.items() if each == number):
            try:
                # The group is provably ours, because its leader is a child that we have not reaped.
                os.killpg(pid, _signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                return


def _receive(orders: _socket.socket) -> "tuple[Message, list[int]] | None":
    """Return the next order and its descriptors, or None if the keeper is gone."""
    header, rights, flags, _ = orders.recvmsg(
        _HEADER_BYTES, _socket.CMSG_SPACE(_DESCRIPTORS_BYTES), _socket.MSG_CMSG_CLOEXEC
    )
    if flags & _socket.MSG_CTRUNC:
        raise OSError("too many open files")
    length = int.from_bytes(header)
    body = bytearray()
    while len(body) < length:
        data = orders.recv(length - len(body))
        if not data:
            return None
        body += data
    fds = memoryview(rights[0][2]).cast("i").tolist() if rights else []
    return (marshal.loads(body), fds) if body else None


def _report(word: bytes, number: int = 0, text: str = "") -> None:
    try:
        os.write(1, b"%b %d %b" % (word, number, text.encode(errors="replace")))
    except ConnectionError:  # The keeper is gone, which the end of its orders shows too.
        return


def _shut_out_abstract_sockets() -> None:
    """Keep the sandbox from the abstract sockets outside, which Linux can do from 6.12.

    Such a socket, as of X11 or an older D-Bus, has no file that a sandbox could hide.
    """
    version = _call("syscall", _LANDLOCK_CREATE_RULESET, None, None, _LANDLOCK_ASK_VERSION)
    if version >= _LANDLOCK_VERSION_WITH_SCOPES:
        fields = (0, 0, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)  # For files, the network and scopes.
        rules = b"".join(field.to_bytes(8, sys.byteorder) for field in fields)
        ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, rules, len(rules), None)
        _require(_call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, None), "apply Landlock")
        os.close(ruleset)


def _call(function: str, *arguments: int | bytes | None) -> int:
    """Call a function of the C library. None is a zero that is as wide as a pointer."""
    address = _ctypes.dlsym(_ctypes.dlopen(None), function)  # type: ignore[arg-type]
    result: int = _ctypes.call_function(address, arguments)
    return result


def _require(result: int, purpose: str) -> None:
    if result < 0:
        raise OSError(f"could not {purpose}")
