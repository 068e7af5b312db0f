"""The actor on a node. It starts the outpost, and carries bytes to and from its stdin."""

import hashlib
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Final

import psutil

from ...process.python import command_for

# Ray puts larger values in its object store, from which they may spill to disk, secrets and all.
CHUNK_BYTES: Final = 90_000


def this_build() -> str:
    """Pickles need the same classes on both sides, which a version number does not promise."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


class NodeActor:
    """Its methods block, each in a thread of Ray's. When it dies, the outpost reads an end."""

    def __init__(self, build: str) -> None:
        if build != this_build():
            raise RuntimeError("it has another version")
        # As the node was started. Ray has since limited threads and hidden devices, for this actor.
        env = {n: v for n, v in psutil.Process().environ().items() if not n.startswith("RAY_")}
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = command_for(f"{__package__}.node_worker")
            self._outpost = subprocess.Popen(command, stdin=theirs.fileno(), env=env)

    def push(self, data: bytes) -> None:
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def pull(self) -> bytes:
        """Nothing, once the outpost has exited."""
        with suppress(ConnectionError):
            if data := self._socket.recv(CHUNK_BYTES):
                return data
        self._outpost.wait()
        return b""
