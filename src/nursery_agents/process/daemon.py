"""Starting a Python process that outlives this one, but only once both agree that it has begun.

    parent: the order ──▶ daemon: ready, or why not ──▶ parent: go

The order goes through a pipe, so what is in it reaches neither a file nor the process table.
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
_LAST_WORDS_BYTES: Final = 4096


async def start(module: str, order: object) -> None:
    """Run `module.main()`. Call this shielded: it is bounded. Raises `OSError`."""
    process = await trio.lowlevel.open_process(
        command_for(module, forks=True),  # The fork leaves the parent no child to reap.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdio is not None
    said = b""
    async with process.stdio as pipes:
        with trio.move_on_after(2 * PATIENCE):
            with suppress(trio.BrokenResourceError):  # Its last words will tell why.
                await pipes.send_all(pickle.dumps(order))
            while not said.endswith(_READY) and (data := await pipes.receive_some()):
                said = (said + data)[-_LAST_WORDS_BYTES:]
        if said.endswith(_READY):
            with suppress(trio.BrokenResourceError):
                await pipes.send_all(_GO)
    process.kill()  # The first of the two, which has exited unless Python hung as it started.
    await process.wait()
    if not said.endswith(_READY):
        last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(last_line or "it did not answer")


def read_order() -> Any:
    return pickle.load(sys.stdin.buffer)


def agree() -> bool:
    """Say that all is ready, and wait for the parent's word. Then let go of its pipes."""
    with suppress(OSError):
        os.write(1, _READY)
        if sys.stdin.buffer.read(1) == _GO:
            with open(os.devnull, "r+b") as nothing:
                for fd in range(3):
                    os.dup2(nothing.fileno(), fd)
            return True
    return False
