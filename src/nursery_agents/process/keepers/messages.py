"""What travels on a lifeline, the socket between the supervisor and one child's keeper.

A message is a tuple that starts with one of the words below. Both ends run the same interpreter
and nobody else holds the socket, so `marshal` will do.
"""

import marshal
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

Message: TypeAlias = tuple[Any, ...]

# From the supervisor. One of the first two is the first message, which the warden reads.
KEEP: Final = "keep"  # terminate grace, kill grace, where to make the folder, number of locks
TAKE_OVER: Final = "take over"  # the same with the folder of a keeper that was lost; its leader
SPAWN: Final = "spawn"  # argv, cwd, env
SURVEY: Final = "survey"
TERMINATE: Final = "terminate"
KILL: Final = "kill"
RUN: Final = "run"  # a command's number, argv, cwd and env, with the descriptor for its output
STOP: Final = "stop"  # a command's number
HOLD: Final = "hold"  # a lock's number, with its descriptor
RELEASE: Final = "release"  # a lock's number

# To the supervisor. The lifeline closes once the keeper has been reaped.
READY: Final = "ready"  # the folder, and whether the keeper adopts orphans and watches its owner
SPAWNED: Final = "spawned"  # the leader's pid and birth
REFUSED: Final = "refused"  # why there is no keeper, or no leader
SURVEYED: Final = "surveyed"
EXITED: Final = "exited"  # the leader's exit code
RAN: Final = "ran"  # a command's number, and its exit code or why it could not start
LOST: Final = "lost"  # how the keeper died; from the warden
ENDED: Final = "ended"  # how many processes were signalled, and the pids of those that remain

_HEADER_BYTES: Final = 4


def encode(*message: Any) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def __iter__(self) -> Iterator[Message]:
        """Take the whole messages that have been fed."""
        while len(self._buffer) >= (
            end := _HEADER_BYTES + int.from_bytes(self._buffer[:_HEADER_BYTES])
        ):
            message = marshal.loads(self._buffer[_HEADER_BYTES:end])
            del self._buffer[:end]
            yield message
