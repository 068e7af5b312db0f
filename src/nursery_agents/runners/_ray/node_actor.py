"""The Ray actor that starts a node worker, and carries bytes to and from the worker's stdin."""

import hashlib
import os
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import psutil
import ray

from ...process.python import command_for

# Ray puts larger values in its object store, from which they may spill to disk, secrets and all.
CHUNK_BYTES: Final = 90_000
_SECRET_FILE_VARIABLES: Final = ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_SERVER_KEY")


def this_build() -> str:
    """Return a digest of this package's source.

    Pickles need the same classes on both sides, which a version number does not promise.
    """
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _files_of_ray(env: Mapping[str, str]) -> list[str]:
    """Return the paths with which a process could run code on the cluster, outside a sandbox."""
    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir(), context.get_session_name())  # This has the sockets.
    named = [env[name] for name in _SECRET_FILE_VARIABLES if env.get(name)]
    return [str(session), os.path.expanduser("~/.ray"), *map(os.path.abspath, named)]


class NodeActor:
    """The parent of one node worker.

    Each method blocks, in a thread of Ray's. If the actor dies, the worker's stdin reaches its end.
    """

    def __init__(self, build: str) -> None:
        if build != this_build():
            raise RuntimeError("it has another version")
        # The worker gets the environment with which this process was started. In `os.environ`, Ray
        # has since limited the threads and hidden the devices, which suits only this actor.
        at_start = psutil.Process().environ()
        env = {name: value for name, value in at_start.items() if not name.startswith("RAY_")}
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = command_for(f"{__package__}.node_worker", *_files_of_ray(at_start))
            self._worker = subprocess.Popen(command, stdin=theirs.fileno(), env=env)

    def push(self, data: bytes) -> None:
        """Send bytes to the worker."""
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def pull(self) -> bytes:
        """Wait for the worker's next bytes. Return no bytes once the worker has exited."""
        with suppress(ConnectionError):
            data = self._socket.recv(CHUNK_BYTES)
            if data:
                return data
        self._worker.wait()
        return b""
