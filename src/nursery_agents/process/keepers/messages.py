"""The messages that travel on the socket between the supervisor and one child's keeper.

A message is a tuple that starts with one of the words below. The comment beside a word lists the
rest of the tuple. Both ends run the same interpreter and nobody else holds the socket, so
`marshal` is a safe encoding.
"""

import marshal
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

Message: TypeAlias = tuple[Any, ...]

# Orders, from the supervisor. The first is KEEP or TAKE_OVER, and the keeper server reads it.
KEEP: Final = "keep"  # terminate grace, kill grace, where to make the folder, number of locks
TAKE_OVER: Final = "take over"  # as KEEP, but with a lost keeper's folder; then that one's leader
CONFINE: Final = "confine"  # bubblewrap's argv, files to write, whether the sandbox is whole
SPAWN: Final = "spawn"  # argv, cwd, env
SURVEY: Final = "survey"
TERMINATE: Final = "terminate"
KILL: Final = "kill"
RUN: Final = "run"  # a command's number, argv, cwd and env, with the descriptor for its output
STOP: Final = "stop"  # a command's number
HOLD: Final = "hold"  # a lock's number, with its descriptor
RELEASE: Final = "release"  # a lock's number

# Reports, to the supervisor. The socket closes once the keeper has been reaped.
READY: Final = "ready"  # the folder; whether the keeper adopts orphans, and watches the supervisor
CONFINED: Final = "confined"
SPAWNED: Final = "spawned"  # the leader's pid and birth
REFUSED: Final = "refused"  # why the keeper, its sandbox or the leader could not start
SURVEYED: Final = "surveyed"
EXITED: Final = "exited"  # the leader's exit code
RAN: Final = "ran"  # a command's number, and its exit code or why it could not start
LOST: Final = "lost"  # how the keeper died, mostly as the keeper server saw it
SANDBOX_LOST: Final = "sandbox lost"
ENDED: Final = "ended"  # how many processes were signalled, and the pids that are still alive

_HEADER_BYTES: Final = 4


def encode(*message: Any) -> bytes:
    """Return the message as bytes, with its length in front."""
    body = marshal.dumps(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


class Decoder:
    """Turns a stream of bytes back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def __iter__(self) -> Iterator[Message]:
        """Take the whole messages that have been fed."""
        while True:
            end = _HEADER_BYTES + int.from_bytes(self._buffer[:_HEADER_BYTES])
            if len(self._buffer) < end:
                return
            message = marshal.loads(self._buffer[_HEADER_BYTES:end])
            del self._buffer[:end]
            yield message
