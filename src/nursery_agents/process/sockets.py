"""Unix sockets whose paths may be too long for an address. Everything here may block."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .support import SHORT_TEMPORARY_FOLDER, SOCKET_PATH_BYTES


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """Yield a short path to a socket, as an address has room for about 100 bytes."""
    if sys.platform != "linux":
        with ExitStack() as links:
            folder = str(path.parent)
            if len(bytes(path)) >= SOCKET_PATH_BYTES:
                short = tempfile.TemporaryDirectory(dir=SHORT_TEMPORARY_FOLDER)
                folder = os.path.join(links.enter_context(short), "live")
                os.symlink(path.parent, folder)
            yield os.path.join(folder, path.name)
        return
    fd = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{path.name}"
    finally:
        os.close(fd)


def bind_privately(path: Path, kind: int) -> socket.socket:
    """Return a new socket at `path`, which only this user may reach."""
    with ExitStack() as unless_bound, short_address(path) as address:
        bound = unless_bound.enter_context(socket.socket(socket.AF_UNIX, kind))
        bound.bind(address)
        os.chmod(address, 0o600)
        unless_bound.pop_all()
    return bound
