"""Where processes can be supervised at all."""

import sys


def require_posix() -> None:
    if sys.platform == "win32":
        raise RuntimeError(
            "on Windows, agents need WSL: run `wsl --install`, then install and run "
            "nursery-agents inside it"
        )
