"""Which systems can supervise processes, and the limits of systems other than Linux."""

import sys
from typing import Final

SOCKET_PATH_BYTES: Final = 104  # The limit on macOS and the BSDs, counting the final NUL.
SHORT_TEMPORARY_FOLDER: Final = "/tmp"


def require_posix() -> None:
    """Raise `RuntimeError` on Windows, with advice to use WSL."""
    if sys.platform == "win32":
        raise RuntimeError(
            "on Windows, agents need WSL: run `wsl --install`, then install and run "
            "nursery-agents inside it"
        )
