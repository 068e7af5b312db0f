"""Where processes can be supervised at all, and the limits of systems other than Linux."""

import sys
from typing import Final

SOCKET_PATH_BYTES: Final = 104  # On macOS and the BSDs, with the NUL at the end.
SHORT_TEMPORARY_FOLDER: Final = "/tmp"


def require_posix() -> None:
    if sys.platform == "win32":
        raise RuntimeError(
            "on Windows, agents need WSL: run `wsl --install`, then install and run "
            "nursery-agents inside it"
        )
