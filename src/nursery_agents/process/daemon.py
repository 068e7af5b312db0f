"""Starts a daemon: a Python process that outlives its parent, once both agree that it has begun.

    parent: the order ──▶ daemon: ready, or why not ──▶ parent: go

The order is any object that tells the daemon what to do. It goes through a pipe, so its contents
reach neither a file nor the process table.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any, Final

import trio

from .keeper_servers import PATIENCE
from .python import command_for

_READY: Final = b"\0ready"
_GO: Final = b"!"
_OUTPUT_TAIL_BYTES: Final = 4096


async def start(module: str, order: object) -> None:
    """Run `module.main()` in a daemon, and give it `order`. Raises `OSError`.

    Shield this call from cancellation. It has a time limit of its own.
    """
    process = await trio.lowlevel.open_process(
        command_for(module, forks=True),  # The fork leaves the parent no child to reap.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdio is not None
    output = b""
    async with process.stdio as pipes:
        with trio.move_on_after(2 * PATIENCE):
            with suppress(trio.BrokenResourceError):  # The daemon's output will tell why.
                await pipes.send_all(pickle.dumps(order))
            while not output.endswith(_READY):
                data = await pipes.receive_some()
                if not data:
                    break
                output = (output + data)[-_OUTPUT_TAIL_BYTES:]
        if output.endswith(_READY):
            with suppress(trio.BrokenResourceError):
                await pipes.send_all(_GO)
    # This is the process that forked the daemon. It has exited, unless Python hung as it started.
    process.kill()
    await process.wait()
    if not output.endswith(_READY):
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(last_line or "it did not answer")


def read_order() -> Any:
    """In the daemon, read the order that the parent passed to `start`."""
    return pickle.load(sys.stdin.buffer)


def confirm_start() -> bool:
    """In the daemon, report that it is ready, and return whether the parent says to go on.

    If so, the daemon's stdin, stdout and stderr become /dev/null in place of the parent's pipes.
    """
    with suppress(OSError):
        os.write(1, _READY)
        if sys.stdin.buffer.read(1) == _GO:
            with open(os.devnull, "r+b") as devnull:
                for fd in range(3):
                    os.dup2(devnull.fileno(), fd)
            return True
    return False
