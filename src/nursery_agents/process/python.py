"""The command that runs one of this library's modules in a process of its own."""

import json
import sys
from typing import Final

_RUN: Final = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "__import__(sys.argv[2], fromlist=['main']).main(*sys.argv[3:])"
)
_FORK: Final = "import os; os.fork() and os._exit(0); "


def interpreter() -> str:
    """Return the path of this Python. Raises `OSError` in a frozen application."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("it needs a Python interpreter, and sys.executable is not one")
    return sys.executable


def command_for(module: str, *arguments: str, forks: bool = False) -> list[str]:
    """Return the command that calls the module's `main`, with our import path. Raises `OSError`.

    With `forks`, the process forks and exits at once, and its fork calls `main`.
    """
    code = _FORK + _RUN if forks else _RUN
    path = json.dumps([*map(str, sys.path)])
    # `-P` keeps the working folder out of the imports.
    return [interpreter(), "-P", "-c", code, path, module, *arguments]
