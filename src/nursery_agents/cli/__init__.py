"""The `nursery-agents` command. Nothing in this folder is public.

`app.py` chooses a command. Each command is a module of the same name, which is imported only when
the command is used. `inside_pi/` is a second program, which serves the `subagent` tool of a user's
own Pi.
"""

import gc
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Run the command line with this process's arguments and streams, and exit."""
    # Imports make many objects and almost no garbage, and most commands do little but import. So
    # the collector runs less often than Python's default, and skips these objects at the exit.
    gc.set_threshold(20_000)
    from .app import dispatch
    from .terminal import Terminal

    code = dispatch(sys.argv[1:], Terminal(sys.stdin, sys.stdout, sys.stderr))
    gc.freeze()
    sys.exit(code)
